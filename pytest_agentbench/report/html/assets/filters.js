// The search box and the menus that narrow a list.

const collator = new Intl.Collator("en", { numeric: true });
const MENUS = {
  Outcome: (a) => (a.outcome === "awaiting" ? [OUTCOMES.awaiting, OUTCOMES.passed] : [OUTCOMES[a.outcome]]),
  Cause: (a) => (a.cause ? [a.cause] : []),
  Status: (a) => [a.status],
  Category: (a) => a.categories,
  Flag: (a) => a.flags,
};

class Filters {
  constructor(attempts, onchange) {
    this.attempts = attempts;
    // Without `autocomplete`, Back would fill in the controls behind the list's back.
    this.search = set(el("input"), { type: "search", placeholder: "Search goals, reasons and replies", "aria-label": "Search", autocomplete: "off" });
    this.search.oninput = () => onchange();
    this.menus = Object.entries(MENUS).map(([title, valuesOf]) => {
      const select = set(el("select", el("option", `${title}: any`)), { "aria-label": title, autocomplete: "off" });
      return { key: title.toLowerCase(), valuesOf, select: Object.assign(select, { onchange: () => onchange() }), options: new Map() };
    });
    this.controls = [this.search, this.menus.map((menu) => menu.select)];
    this.count();
  }

  /** Bring each menu's choices up to date, in place, since one may be open. */
  count() {
    for (const menu of this.menus) {
      const counts = new Map([...menu.options.keys()].map((value) => [value, 0]));
      for (const value of this.attempts.flatMap(menu.valuesOf)) counts.set(value, (counts.get(value) ?? 0) + 1);
      for (const value of [...counts.keys()].sort(collator.compare)) fill(this.option(menu, value), `${value} (${counts.get(value)})`);
      menu.select.hidden = counts.size === 0;
    }
  }

  option({ options, select }, value) {
    if (!options.has(value)) options.set(value, select.appendChild(set(el("option", `${value} (0)`), { value })));
    select.hidden = false;
    return options.get(value);
  }

  chosen() {
    return this.menus.filter((menu) => menu.select.selectedIndex > 0);
  }

  choiceOf(key) {
    return this.chosen().find((menu) => menu.key === key)?.select.value;
  }

  /** Make a choice in a menu, or undo it if it is made already. */
  toggle(key, value) {
    const menu = this.menus.find((one) => one.key === key);
    (this.choiceOf(key) === value ? menu.select.options[0] : this.option(menu, value)).selected = true;
  }

  /** The attempts that have every word of the search and each menu's choice, whatever their cause. */
  matching() {
    const [words, menus] = [wordsIn(this.search.value), this.chosen()];
    return this.attempts.filter((a) => menus.every((menu) => menu.key === "cause" || menu.valuesOf(a).includes(menu.select.value)) && hasWords(a, words));
  }

  /** The choices, as pairs for the address. */
  pairs() {
    return [["search", this.search.value], ...this.chosen().map((menu) => [menu.key, menu.select.value])];
  }

  follow(view) {
    this.search.value = view.get("search") ?? "";
    for (const menu of this.menus) (view.has(menu.key) ? this.option(menu, view.get(menu.key)) : menu.select.options[0]).selected = true;
  }
}
