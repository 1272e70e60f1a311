// Three planes through one cursor, on which a person places the four landmarks.

import { Plane, moved, offset } from "./plane.js";
import { say, straighten, withdraw } from "./preview.js";

const IN_PLANE_MM = 2.5;
const RING_MM = { eye: 12, eac: 5 };
const NUDGE_MM = 0.5;
const SCROLL_MM = 1;
const SETTLE_MS = 120;

const find = (selector) => document.querySelector(selector);
const start = JSON.parse(find("#editor").dataset.start);
const buttons = [...find("#landmarks").children];
const names = buttons.map((button) => button.dataset.name);
const earlier = [];

let points = start.points;
let chosen, cursor, middle, settling;

const normalOf = (plane) => ({ sagittal: 0, coronal: 1, axial: 2 })[plane.view];
const ringMm = (name) => RING_MM[name.split("_")[1]];
const isIn = (plane, point) => Math.abs(offset(point, plane.shown.centre)[normalOf(plane)]) <= IN_PLANE_MM;

function marks(plane) {
  const [x, y] = plane.place(cursor);
  const gap = 2;
  const hairs = [[0, y, x - gap, y], [x + gap, y, 100, y], [x, 0, x, y - gap], [x, y + gap, x, 100]];
  const rings = Object.entries(points).map(([name, point]) => {
    const [cx, cy] = plane.place(point);
    const r = (100 * ringMm(name)) / plane.shown.span;
    return ["circle", { cx, cy, r, class: isIn(plane, point) ? name : `${name} off-plane` }];
  });
  return [...hairs.map(([x1, y1, x2, y2]) => ["line", { x1, y1, x2, y2 }]), ...rings];
}

const planes = [...find("#planes").children].map((element) => new Plane(element, marks));

function draw() {
  for (const plane of planes) {
    const axis = normalOf(plane);
    const [right, down] = start.views[plane.view];
    const cut = { centre: middle.with(axis, cursor[axis]), right, down, span: +find("#span").value, window: find("#window").value };
    plane.show(cut).catch((error) => say(error.message, "refused"));
    plane.element.querySelector("input").value = cursor[axis];
  }
  for (const button of buttons) {
    const point = points[button.dataset.name];
    button.ariaPressed = String(button.dataset.name === chosen);
    button.querySelector("span").textContent = point ? point.map((mm) => mm.toFixed(1)).join(", ") : "not placed";
  }
  find("#undo").disabled = !earlier.length;
}

// Zoomed in, the pictures centre on the cursor. They stay still while a point is being placed.
function recentre() {
  middle = find("#span").selectedIndex ? cursor : moved(start.centre, [0, 0, -1], 25);
  draw();
}

function choose(name) {
  chosen = name;
  cursor = points[name] ?? cursor;
  recentre();
}

function review() {
  clearTimeout(settling);
  const missing = buttons.filter((button) => !points[button.dataset.name]);
  if (missing.length) return withdraw(`Still to place: ${missing.map((button) => button.querySelector("b").textContent.toLowerCase()).join(", ")}.`);
  withdraw("Checking…");
  settling = setTimeout(() => straighten(points, find("#window").value), SETTLE_MS);
}

// A point outside the scan stays there and is turned down. Pulled to the edge, it would pass and tilt the head.
function put(point) {
  cursor = point;
  points = { ...points, [chosen]: cursor };
  draw();
  review();
}

function restore(former) {
  points = former;
  choose(chosen);
  review();
}

for (const plane of planes) {
  const axis = normalOf(plane);
  const slider = Object.assign(plane.element.querySelector("input"), { min: Math.ceil(start.low[axis]), max: start.high[axis] });
  const travel = (mm) => {
    cursor = cursor.with(axis, Math.min(start.high[axis], Math.max(start.low[axis], mm)));
    draw();
  };
  slider.addEventListener("input", () => travel(+slider.value));
  plane.picture.addEventListener("wheel", (event) => {
    event.preventDefault();
    travel(cursor[axis] - SCROLL_MM * Math.sign(event.deltaY));
  });
  plane.picture.addEventListener("pointerdown", (event) => {
    if (event.button !== 0 || !plane.shown) return;
    const at = plane.pointAt(event);
    const isUnder = (name) => points[name] && isIn(plane, points[name]) && Math.hypot(...offset(points[name], at)) < ringMm(name);
    chosen = names.find(isUnder) ?? chosen;
    earlier.push(points);
    plane.picture.setPointerCapture(event.pointerId);
    put(at);
  });
  plane.picture.addEventListener("pointermove", (event) => {
    if (plane.picture.hasPointerCapture(event.pointerId)) put(plane.pointAt(event));
  });
  plane.element.addEventListener("keydown", (event) => {
    if (event.target === slider) return;
    const [right, down] = start.views[plane.view];
    const nudge = { ArrowLeft: [right, -1], ArrowRight: [right, 1], ArrowUp: [down, -1], ArrowDown: [down, 1] }[event.key];
    if (!nudge) return;
    event.preventDefault();
    earlier.push(points);
    put(moved(points[chosen] ?? cursor, nudge[0], nudge[1] * NUDGE_MM));
  });
}

for (const button of buttons) button.addEventListener("click", () => choose(button.dataset.name));
document.addEventListener("keydown", (event) => {
  const name = names[event.key - 1];
  if (name && !event.target.closest("form, select") && !find("main").inert) choose(name);
});
find("#span").addEventListener("change", recentre);
find("#window").addEventListener("change", () => {
  draw();
  review();
});
find("#undo").addEventListener("click", () => restore(earlier.pop()));
find("#reset").addEventListener("click", () => {
  earlier.push(points);
  restore(start.points);
});

cursor = start.centre;
choose(names.find((name) => !points[name]) ?? names[0]);
review();
