/**
 * A list of objects that follows the selection, and has elements only for the rows in view.
 * It is one stop for the Tab key; the arrow keys move within it.
 */
class ObjectList {
  static SPARE_ROWS = 10;
  objects = [];

  constructor(element, rowHeight, drawRow) {
    Object.assign(this, { element, rowHeight, drawRow, rows: el("div.rows") });
    Object.assign(fill(element, this.rows), { role: "listbox", tabIndex: 0 });
    element.classList.add("list");
    element.addEventListener("scroll", () => this.draw());
    element.addEventListener("keydown", (event) => this.press(event));
    new ResizeObserver(() => this.draw()).observe(element);
    changes.addEventListener("selection", () => this.followSelection());
  }

  show(objects) {
    this.objects = objects;
    this.rows.style.height = `${objects.length * this.rowHeight}px`;
    this.element.scrollTop = 0;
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

  draw() {
    const { element, rowHeight, objects } = this;
    const first = Math.max(0, Math.floor(element.scrollTop / rowHeight) - ObjectList.SPARE_ROWS);
    const length = Math.ceil(element.clientHeight / rowHeight) + 2 * ObjectList.SPARE_ROWS;
    element.removeAttribute("aria-activedescendant");
    const rows = objects.slice(first, first + length).map((object, offset) => {
      const position = first + offset;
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
