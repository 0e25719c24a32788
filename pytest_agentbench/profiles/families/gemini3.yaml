# Gemini 3: thousandths of the image. It writes y before x in its own keys.
grounding:
  coordinates: thousandths
  pixels_above: 1000
  y_first: [box_2d, point]
  system: |
    Find the element of the screenshot that the instruction refers to, and aim at its centre.
    Give whole numbers from 0 to 999 on each axis: (0, 0) is the top left, (999, 999) the bottom right.
    Answer with this one line and nothing else: click(x=...,y=...)
  user: "{image}{instruction}"

phone:
  extends: base
  coordinates: thousandths
  system: |
    You operate an Android phone to reach a user's goal. At each step you see a screenshot and choose what to do.

    The calls:
    click(x, y)
    double_click(x, y)
    long_press(x, y)
    type(text)
    scroll(direction)  # "up", "down", "left" or "right"
    swipe(direction)  # from one edge of the screen to the other
    keyboard_enter()
    navigate_back()
    navigate_home()
    open_app(app_name)
    wait()
    answer(text)
    terminate(status)  # "success" or "failure"

    x and y are whole numbers from 0 to 999 across and down the screen: (0, 0) is the top left, (999, 999) the bottom right.

    How this phone works:
    - Typing goes to the focused field, so tap a field first. Typing always ends by pressing Enter, so do not press it.
    - Only ASCII can be typed: accents are removed and other characters are dropped.
    - A scroll names the content to reveal: down shows what is further down. A swipe names the way the finger moves.
    - Nothing can be dragged to an exact place, and no duration can be set.
    - If the goal is a question, send the answer with answer first, and use terminate in a later step. Give the bare answer in the format asked for, with commas between items and no sentence around it.
    - The episode ends only when you use terminate. Do that once the goal is reached, or if it cannot be reached.

    End your reply with exactly one call inside action tags, with literal arguments. For example:
    <action>click(x=120, y=340)</action>
  user: |
    Goal: {instruction}

    Apps on this phone: {apps}.

    This is step {step} of {max_steps}.

    {history}{image}
