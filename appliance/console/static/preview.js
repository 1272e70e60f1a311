// The straightened head, and the approval that is possible only while it is on the screen.

import { Plane, ask, dot, moved, offset } from "./plane.js";

const SPAN_MM = 240;
const ABOVE_THE_LINE_MM = 25;

const find = (selector) => document.querySelector(selector);
const { start, formKey } = find("#editor").dataset;
const { views } = JSON.parse(start);
const form = find("#approval");
const button = form.querySelector("button");

let edition = 0;
let origin = null;
let seen = null;

const planes = [...find("#preview").children].map(
  (element) =>
    new Plane(element, (plane) => {
      const [x, y] = plane.place(origin);
      const midline = ["line", { x1: x, x2: x, y1: 0, y2: 100 }];
      const oml = ["line", { class: "oml", x1: 0, x2: 100, y1: y, y2: y }];
      return { axial: [midline], coronal: [midline, oml], sagittal: [oml] }[plane.view];
    }),
);

async function post(url, body) {
  const headers = { "Content-Type": "application/json", "X-Form-Key": formKey };
  return (await ask(url, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

export function say(text, tone = "") {
  find("#verdict").textContent = text;
  find("#verdict").className = `notice ${tone}`;
}

function showAngles(angles) {
  const signed = new Intl.NumberFormat("en", { signDisplay: "always", minimumFractionDigits: 1, maximumFractionDigits: 1 });
  for (const cell of document.querySelectorAll("[data-angle]")) {
    cell.textContent = angles ? `${signed.format(angles[cell.dataset.angle]).replace("-", "−")}°` : "–";
  }
}

export function withdraw(why) {
  edition += 1;
  seen = null;
  button.disabled = true;
  find("#preview").classList.add("stale");
  showAngles(null);
  say(why);
}

export async function straighten(points, window) {
  withdraw("Checking…");
  const mine = edition;
  try {
    const frame = await post("check", points);
    if (mine !== edition) return;
    origin = frame.origin;
    const [, back, up] = frame.axes;
    const eyes = (dot(offset(points.left_eye, origin), back) + dot(offset(points.right_eye, origin), back)) / 2;
    const inPatient = (direction) => frame.axes.reduce((sum, axis, row) => moved(sum, axis, direction[row]), [0, 0, 0]);
    const loading = planes.map((plane) => {
      const [right, down] = views[plane.view].map(inPatient);
      const depth = { eyes, middle: eyes / 5, canals: 0 }[plane.element.dataset.through];
      const centre = moved(moved(origin, back, depth), up, plane.view === "axial" ? 0 : ABOVE_THE_LINE_MM);
      return plane.show({ centre, right, down, span: SPAN_MM, window, angles: frame.angles });
    });
    await Promise.all(loading);
    if (mine !== edition) return;
    seen = points;
    button.disabled = false;
    find("#preview").className = "";
    showAngles(frame.angles);
    if (frame.doubt) say(frame.doubt, "partial");
    else say("These points are plausible. Check the straightened pictures before you approve.", "aligned");
  } catch (error) {
    if (mine !== edition) return;
    find("#preview").className = "stale refused";
    say(error.message, "refused");
  }
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const approval = { points: seen, approved_by: form.elements.approved_by.value };
  find("main").inert = true;
  say("Saving the correction and its labels…");
  try {
    location.assign((await post("approve", approval)).next);
  } catch (error) {
    find("main").inert = false;
    say(error.message, "refused");
  }
});
