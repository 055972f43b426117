/**
 * A list of objects that follows the selection, and has elements only for the rows in view.
 * It is one stop for the Tab key; the arrow keys move within it.
 * On a phone it does not scroll, but shows its first rows and a button for more.
 */
class ObjectList {
  static SPARE_ROWS = 10;
  static PHONE_ROWS = 8;
  objects = [];

  constructor(element, rowHeight, drawRow) {
    const onclick = () => {
      this.limit += NEXT_PAGE;
      this.draw();
    };
    const more = el("button.more.more-rows", { type: "button", onclick });
    Object.assign(this, { element, rowHeight, drawRow, more, rows: el("div.rows") });
    Object.assign(fill(element, this.rows), { role: "listbox", tabIndex: 0 }).after(more);
    element.classList.add("list");
    element.addEventListener("scroll", () => this.draw());
    element.addEventListener("keydown", (event) => this.press(event));
    new ResizeObserver(() => phone.matches || this.draw()).observe(element);
    phone.addEventListener("change", () => this.draw());
    changes.addEventListener("selection", () => this.followSelection());
  }

  show(objects) {
    this.objects = objects;
    this.limit = ObjectList.PHONE_ROWS;
    this.element.scrollTop = 0;
    this.draw();
    this.followSelection();
  }

  followSelection() {
    const { element, rowHeight } = this;
    const top = this.objects.indexOf(state.selected) * rowHeight;
    if (top >= 0) {
      const lowest = top + rowHeight - element.clientHeight;
      element.scrollTop = Math.min(top, Math.max(element.scrollTop, lowest));
    }
    this.draw();
  }

  /** The positions of the rows to draw. */
  inView() {
    const { element, rowHeight, objects, limit } = this;
    const range = (first, length) =>
      Array.from({ length: Math.min(length, objects.length - first) }, (_, at) => first + at);
    if (phone.matches) {
      const selected = objects.indexOf(state.selected);
      return range(0, limit).concat(selected >= limit ? selected : []);
    }
    return range(
      Math.max(0, Math.floor(element.scrollTop / rowHeight) - ObjectList.SPARE_ROWS),
      Math.ceil(element.clientHeight / rowHeight) + 2 * ObjectList.SPARE_ROWS,
    );
  }

  draw() {
    const { element, rowHeight, objects } = this;
    this.rows.style.height = phone.matches ? "" : `${objects.length * rowHeight}px`;
    element.removeAttribute("aria-activedescendant");
    const rows = this.inView().map((position) => {
      const object = objects[position];
      const row = Object.assign(this.drawRow(object), {
        id: `${element.id}-${position}`,
        role: "option",
        ariaSelected: object === state.selected,
        ariaPosInSet: position + 1,
        ariaSetSize: objects.length,
      });
      Object.assign(row.style, { top: `${position * rowHeight}px`, height: `${rowHeight}px` });
      if (object === state.selected) element.setAttribute("aria-activedescendant", row.id);
      return row;
    });
    fill(this.rows, rows);
    const left = objects.length - rows.length;
    fill(this.more, `Show more (${number(left)} hidden)`).hidden = !phone.matches || left === 0;
  }

  press(event) {
    if (event.altKey || event.ctrlKey || event.metaKey || this.objects.length === 0) return;
    const current = this.objects.indexOf(state.selected);
    const page = Math.floor(this.element.clientHeight / this.rowHeight);
    const target = {
      ArrowDown: current + 1,
      ArrowUp: current - 1,
      PageDown: current + page,
      PageUp: current - page,
      Home: 0,
      End: this.objects.length,
      Enter: current,
    }[event.key];
    if (target === undefined) return;
    event.preventDefault();
    const object = this.objects[Math.max(0, Math.min(target, this.objects.length - 1))];
    if (event.key === "Enter") reveal(object);
    else select(object);
  }
}
