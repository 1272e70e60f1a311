// One picture of the scan with marks drawn over it. Points are [x, y, z] in patient coordinates.

export const dot = (a, b) => a.reduce((sum, value, axis) => sum + value * b[axis], 0);
export const moved = (point, direction, mm) => point.map((value, axis) => value + direction[axis] * mm);
export const offset = (point, from) => moved(point, from, -1);

export async function ask(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Error("The service does not answer.");
  });
  if (response.ok) return response;
  const { problem } = await response.json().catch(() => ({ problem: response.statusText }));
  throw new Error(problem);
}

export class Plane {
  // The cut that is on the screen. Clicks and marks go by it, never by one that is still on its way.
  shown = null;
  #wanted = null;
  #loading = Promise.resolve();

  constructor(element, decorate) {
    this.element = element;
    this.view = element.dataset.view;
    this.picture = element.querySelector(".picture");
    this.decorate = decorate;
  }

  // A cut is {centre, right, down, span, window, angles}. Only the latest is fetched, so fast scrolling queues nothing.
  show(cut) {
    const [x, y, z] = cut.centre;
    const query = new URLSearchParams({ view: this.view, window: cut.window, x, y, z, span_mm: cut.span, ...cut.angles });
    this.#wanted = { ...cut, url: `plane?${query}` };
    this.redraw();
    this.element.ariaBusy = "true";
    this.#loading = this.#loading.catch(() => {}).then(() => this.#load());
    return this.#loading;
  }

  async #load() {
    while (this.shown?.url !== this.#wanted.url) {
      const cut = this.#wanted;
      const image = this.picture.querySelector("img");
      const next = image.cloneNode();
      next.src = URL.createObjectURL(await (await ask(cut.url)).blob());
      await next.decode();
      image.replaceWith(next);
      URL.revokeObjectURL(image.src);
      this.shown = cut;
      this.redraw();
    }
    this.element.ariaBusy = "false";
  }

  pointAt(event) {
    const { centre, right, down, span } = this.shown;
    const box = this.picture.getBoundingClientRect();
    const from = (pixel, start, size) => span * (Math.min(1, Math.max(0, (pixel - start) / size)) - 0.5);
    return moved(moved(centre, right, from(event.clientX, box.left, box.width)), down, from(event.clientY, box.top, box.height));
  }

  // In hundredths of the picture, from its top left corner.
  place(point) {
    const { centre, right, down, span } = this.shown;
    return [right, down].map((direction) => 50 + (100 * dot(offset(point, centre), direction)) / span);
  }

  redraw() {
    if (!this.shown) return;
    const shapes = this.decorate(this).map(([tag, attributes]) => {
      const shape = document.createElementNS("http://www.w3.org/2000/svg", tag);
      for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
      return shape;
    });
    this.picture.querySelector("svg").replaceChildren(...shapes);
  }
}
