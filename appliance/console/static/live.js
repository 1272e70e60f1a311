// Keeps the parts of a page that are marked data-live up to date, and says so when it cannot.

const REFRESH_MS = 1500;
const PATIENCE_MS = 10000;
const shown = new Map([...document.querySelectorAll("[data-live]")].map((part) => [part.id, part.innerHTML]));

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (response.status === 401) return location.assign("/sign-in");
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const part of page.querySelectorAll("[data-live]")) {
    if (part.innerHTML === shown.get(part.id)) continue;
    shown.set(part.id, part.innerHTML);
    document.getElementById(part.id).replaceWith(part);
  }
}

for (;;) {
  await new Promise((wake) => setTimeout(wake, REFRESH_MS));
  if (document.hidden) continue;
  document.getElementById("offline").hidden = await refresh().then(() => true, () => false);
}
