// A suite's list of attempts, beside the chosen one. One page of it is drawn at a time.

const PAGE = 100;
const RANKS = Object.keys(OUTCOMES);
const byNumber = (name) => (a, b) => (a[name] ?? -1) - (b[name] ?? -1);
const byText = (name) => (a, b) => (a[name] > b[name]) - (a[name] < b[name]);
const byResult = (a, b) => RANKS.indexOf(a.outcome) - RANKS.indexOf(b.outcome) || byText("cause")(a, b) || byText("status")(a, b);
const COLUMNS = [
  { title: "task", order: (a, b) => collator.compare(a.name, b.name), cell: (a) => el("td.name", a.name) },
  { title: "status", order: byResult, cell: (a) => el("td", drawBadge({ ...a, status: a.cause || a.status })), keepsRepeatsTogether: true },
  { title: "score", order: byNumber("score"), cell: (a) => el("td.figure", a.score !== null && +a.score.toFixed(2)), needs: (a) => a.score % 1 },
  { title: "steps", order: byNumber("steps"), cell: (a) => el("td.figure.steps", a.steps), needs: (a) => a.steps > 1 },
  { title: "time", order: byNumber("seconds"), cell: (a) => el("td.figure", seconds(a.seconds)), needs: (a) => a.seconds !== null },
  { title: "cost", order: byNumber("cost"), cell: (a) => el("td.figure", dollars(a.cost)), needs: (a) => a.cost !== null },
];
const USUAL_SORTING = "status";

/** Each task's attempts, where the first of them stands. */
function byTask(attempts) {
  const listed = new Set(attempts);
  return [...new Set(attempts.map((attempt) => attempt.task))].flatMap((task) => task.attempts.filter((attempt) => listed.has(attempt)));
}

class AttemptList {
  /** `onchange(list, isVisit)` hears of each choice that the reader makes. Back undoes a visit. */
  constructor(root, listing, onchange) {
    this.suite = listing.suite;
    this.tasks = tasksOf(listing);
    this.all = [...this.tasks.values()].flatMap((task) => task.attempts);
    this.flagLabels = new Map(Object.entries(listing.flags));
    this.changed = (isVisit) => onchange(this, isVisit);
    this.filters = new Filters(this.all, () => this.rearrange());
    this.sorting = USUAL_SORTING; // a column's title, after a minus sign for the reverse order
    this.cursor = { step: null };
    this.root = fill(root, el("div.filters", el("h2", "Attempts"), this.filters.controls), this.drawPanes());
    this.section = root.closest("section");
    this.section.onclick = ({ target }) => {
      const { filter, key } = target.closest("[data-filter]")?.dataset ?? {};
      if (!filter) return;
      this.filters.toggle(filter, key);
      this.rearrange(true);
    };
    fill(this.section.querySelector(".causes"));
  }

  /** The buttons are made once, so that they keep the focus. */
  drawPanes() {
    const sort = ({ title }) => {
      this.sorting = this.sorting === title ? `-${title}` : title;
      this.rearrange();
    };
    this.headers = COLUMNS.map((column) => el(column.needs ? "th.figure" : "th", button(column.title, () => sort(column))));
    [this.rows, this.range, this.detail] = [el("tbody"), el("span.muted"), set(el("article.card.detail"), { tabindex: -1 })];
    this.turners = [-1, 1].map((by) => button(by < 0 ? "Earlier" : "Later", () => this.showPage(this.page + by)));
    this.box = set(el("div.scroll", el("table.list", el("thead", el("tr", this.headers)), this.rows)), { tabindex: 0, "aria-label": "Attempts" });
    return el("div.panes", el("div.card.master", this.box, el("div.pager", this.turners[0], this.range, this.turners[1])), this.detail);
  }

  arrange() {
    const direction = this.sorting.startsWith("-") ? -1 : 1;
    const sorted = COLUMNS.find((column) => column.title === this.sorting.replace("-", "")) ?? COLUMNS[1];
    const [matching, cause] = [this.filters.matching(), this.filters.choiceOf("cause")];
    const ordered = matching.filter((a) => !cause || a.cause === cause).sort((a, b) => direction * sorted.order(a, b));
    [this.first, this.shown] = [ordered[0], sorted.keepsRepeatsTogether ? byTask(ordered) : ordered];
    this.columns = COLUMNS.filter((column) => !column.needs || this.all.some(column.needs));
    COLUMNS.forEach((column, index) => {
      set(this.headers[index], { "aria-sort": column !== sorted ? "none" : direction > 0 ? "ascending" : "descending" }).hidden = !this.columns.includes(column);
    });
    this.drawCauses(matching);
    if (this.filters.search.value) this.searchDetails();
  }

  /** The causes among the attempts that the other filters leave, so that a category shows its own. */
  drawCauses(matching) {
    const counts = causesOf(matching);
    const drawOne = ([cause, number]) => set(el("button", el("span", cause), set(el("meter"), { value: number, max: counts[0][1], "aria-hidden": true }), el("b", number)), { "data-filter": "cause", "data-key": cause });
    const scope = matching.length < this.all.length && el("p.muted", `Among the ${plural(matching.length, "attempt")} that the filters leave.`);
    update(this.section.querySelector(".causes"), counts.length ? counts.map(drawOne) : el("p.muted", "No attempt is unsolved."), scope);
    for (const node of this.section.querySelectorAll("[data-filter]")) node.ariaPressed = this.filters.choiceOf(node.dataset.filter) === node.dataset.key;
  }

  /** The rows have answered the search at once. The details may add to that, and take longer to read. */
  async searchDetails() {
    if (this.isSearching) return;
    this.isSearching = true;
    const hasRead = await readWords(this.all);
    this.isSearching = false;
    if (hasRead) await whenReleased().then(() => this.arrange());
    if (!this.selected && !this.isAbsent && this.first) this.choose(this.first);
    else this.drawPage(this.page);
  }

  /** After a search, a filter or a sort. The chosen attempt stays, at its step, if it is still listed. */
  rearrange(isVisit = false) {
    this.arrange();
    this.choose(this.shown.includes(this.selected) ? this.selected : this.first, isVisit);
    if (isVisit && topOf(this.root) > innerHeight * 0.8) this.root.scrollIntoView();
  }

  choose(attempt, isVisit = false) {
    if (!attempt || attempt !== this.selected) this.open(attempt, null);
    this.showSelected();
    this.changed(isVisit);
  }

  /** `absence` says why a link leads to no attempt. */
  open(attempt, step, absence) {
    const cursor = (this.cursor = { step });
    cursor.moved = (id, index) => {
      Object.assign(cursor, { step: id, index });
      this.changed(false);
    };
    [this.selected, this.isAbsent] = [attempt, Boolean(absence)];
    this.detail.style.minHeight = "";
    if (attempt) this.drawn = drawAttempt(this.detail, attempt, this.flagLabels, cursor, (other) => this.choose(other, true));
    else fill(this.detail, absence ? el("p.warning", absence) : el("p.muted", "No attempt matches."));
  }

  /** Go to the next or the previous attempt. Returns whether there is one. */
  move(by) {
    const next = this.shown[this.shown.indexOf(this.selected) + by];
    if (next) this.choose(next);
    return Boolean(next);
  }

  showSelected() {
    this.showPage(Math.floor(Math.max(this.shown.indexOf(this.selected), 0) / PAGE));
  }

  showPage(page) {
    this.drawPage(page);
    const row = this.rows.querySelector(".selected");
    if (row) reveal(this.box, row);
    else this.box.scrollTop = 0;
  }

  drawPage(page) {
    const [total, pages] = [this.shown.length, Math.ceil(this.shown.length / PAGE)];
    this.page = Math.max(0, Math.min(page, pages - 1));
    const listed = this.shown.slice(this.page * PAGE, (this.page + 1) * PAGE);
    fill(this.rows, listed.map((attempt, index) => this.drawRow(attempt, listed[index - 1])));
    fill(this.range, pages > 1 && `${this.page * PAGE + 1}\u2013${this.page * PAGE + listed.length} of `, plural(total, "attempt"), this.isSearching && " so far");
    this.turners.forEach((turner, index) => (set(turner, { "aria-disabled": this.page === [0, pages - 1][index] }).hidden = pages < 2));
  }

  /** The goal heads an attempt's row, unless the repeat above has said it. */
  drawRow(attempt, above) {
    const row = el(attempt === this.selected ? "tr.selected" : "tr", this.columns.map((column) => column.cell(attempt)));
    const isRepeat = above?.task === attempt.task;
    const isNew = attempt.goal && !(isRepeat && above.goal === attempt.goal);
    const heading = isNew && el("tr.aim", set(el("td", attempt.goal), { colspan: this.columns.length, title: printable(attempt.goal) }));
    const rows = [heading, row].filter(Boolean);
    rows[0].classList.toggle("first", !isRepeat);
    return rows.map((node) => Object.assign(node, { onclick: () => this.visit(attempt) }));
  }

  /** Choose an attempt, and go to it if the screen is too narrow to have it beside the list. */
  visit(attempt) {
    this.choose(attempt, true);
    if (this.isStacked()) this.bringIntoView();
  }

  isStacked() {
    return topOf(this.detail) > this.box.getBoundingClientRect().bottom;
  }

  /** Scroll to the chosen attempt, and further if that is what it takes to see the whole of its screen. */
  async bringIntoView() {
    await this.drawn;
    scrollBy(0, topOf(this.isStacked() ? this.detail : this.root));
    const screen = this.detail.querySelector(".stage figure svg");
    if (screen) bringIntoView(screen, 32);
  }

  /** The first pair names the suite and the attempt, and the others say how it is viewed. */
  address() {
    const view = [["step", this.cursor.step], ...this.filters.pairs(), ["sort", this.sorting !== USUAL_SORTING && this.sorting]];
    return `#${new URLSearchParams([[this.suite, this.selected?.name ?? ""], ...view.filter(([, value]) => value)])}`;
  }

  /** Show what an address says. It may name a suite or an attempt that the page lacks, which is then said. */
  follow(address) {
    const [[suite, name] = [], ...pairs] = new URLSearchParams(address.slice(1));
    const view = new Map(pairs);
    this.filters.follow(view);
    this.sorting = view.get("sort") ?? USUAL_SORTING;
    this.arrange();
    const named = suite === this.suite && (this.all.find((a) => a.name === name) ?? this.tasks.get(name.replace(/-run1$/, ""))?.attempts[0]);
    if (name) this.open(named || undefined, view.get("step"), !named && `This report has no attempt called ${name} in ${suite}.`);
    else this.open(this.first, null);
    this.showSelected();
  }
}
