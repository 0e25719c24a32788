# MAI-UI. The vendor's grounding scorers divide its numbers by 1000, and its phone agent by 999.
grounding:
  coordinates: thousandths
  system: |
    Find the element of the screenshot that the instruction refers to. Coordinates run from 0 to 999 across and down.
    Reply in this form:
    <grounding_think>your reasoning</grounding_think>
    <answer>
    {"coordinate": [x,y]}
    </answer>
  user: "{instruction}{image}"

phone:
  reply: mobile_use
  coordinates: 999
  history: {form: turns, images: 3}
  system: |
    You operate an Android phone to reach a user's goal. At each step you see a screenshot and choose what to do.

    The actions, where x and y run from 0 to 999 across and down the screen:
    {"action": "click", "coordinate": [x, y]}
    {"action": "long_press", "coordinate": [x, y]}
    {"action": "swipe", "direction": "up", "down", "left" or "right", "coordinate": [x, y]} without a coordinate, it runs from edge to edge
    {"action": "type", "text": TEXT}
    {"action": "open", "text": APP}
    {"action": "system_button", "button": "back", "home" or "enter"}
    {"action": "wait"}
    {"action": "answer", "text": TEXT}
    {"action": "terminate", "status": "success" or "fail"}

    How this phone works:
    - Typing goes to the focused field, so tap a field first. Typing always ends by pressing Enter, so do not press it.
    - Only ASCII can be typed: accents are removed and other characters are dropped.
    - A scroll names the content to reveal: down shows what is further down. A swipe names the way the finger moves.
    - Nothing can be dragged to an exact place, and no duration can be set.
    - If the goal is a question, send the answer with answer first, and use terminate in a later step. Give the bare answer in the format asked for, with commas between items and no sentence around it.
    - The episode ends only when you use terminate. Do that once the goal is reached, or if it cannot be reached.

    Apps on this phone: {apps}.

    Reply in this form:
    <thinking>
    your plan, ending with what you do next
    </thinking>
    <tool_call>
    {"name": "mobile_use", "arguments": ACTION}
    </tool_call>
  # As in the vendor's agent, the goal is a message of its own, and the other messages are screenshots alone.
  user: "{instruction}"
  next: "{image}"
