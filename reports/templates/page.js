const all = (selector) => [...document.querySelectorAll(selector)];
const bar = document.querySelector("#bar");
const form = bar.querySelector("form");
const lists = [...form.querySelectorAll("select")];
const [setting, verdict, claim] = lists;
const items = all("[data-s], [data-v], [data-c]");
const marks = all("#verdicts .mark");
const links = all("a[href^='#']");
const isShown = (element) => !element.closest("[hidden]");
const show = (element, wanted) => element.toggleAttribute("hidden", !wanted);

// An item passes any test that it has no tag for. A box goes when all that it holds has gone.
function filter() {
  const place = String(setting.selectedIndex - 1);
  for (const item of items) {
    const { s, v, c } = item.dataset;
    show(item, (!s || !setting.value || s.split(" ").includes(place))
      && (!v || !verdict.value || v === verdict.value)
      && (!c || !claim.value || c === claim.value));
  }
  const boxes = all("[data-box]");
  boxes.forEach((box) => show(box, true));
  for (const box of boxes.reverse()) {
    const held = [...box.querySelectorAll(box.dataset.box)];
    show(box, !held.length || held.some(isShown));
  }
  for (const link of all("nav a")) show(link, isShown(document.querySelector(link.hash)));

  const active = lists.filter((list) => list.value);
  const count = marks.filter(isShown).length;
  const said = active.map((list) => `${list.name} ${list.selectedOptions[0].text}`).join(", ");
  const status = document.querySelector("#status");
  status.textContent = said && `Showing ${count} of ${marks.length} claims: ${said}.`;
  show(document.querySelector("#clear"), said);
  show(document.querySelector("#nothing"), said && !count);
  document.body.classList.toggle("filtered", Boolean(said));
  for (const list of lists) list.classList.toggle("active", Boolean(list.value));
}

function readAddress() {
  const query = new URLSearchParams(location.search);
  for (const list of lists) {
    list.value = query.get(list.name) ?? "";
    if (list.selectedIndex < 0) list.value = "";
  }
  filter();
}

function writeAddress() {
  filter();
  const address = new URL(location);
  address.hash = "";
  for (const { name, value } of lists) {
    if (value) address.searchParams.set(name, value);
    else address.searchParams.delete(name);
  }
  history.pushState(null, "", address);
  // What is left starts under the bar.
  const top = document.querySelector("main").offsetTop - bar.offsetHeight;
  if (scrollY > top) scrollTo(0, top);
}

function reveal() {
  const target = document.querySelector(":target");
  if (!target) return;
  if (target.matches("details")) target.open = true;
  (target.querySelector(":scope > summary") ?? target).focus({ preventScroll: true });
  target.scrollIntoView();
}

form.hidden = false;
form.addEventListener("change", writeAddress);
document.querySelector("#clear").addEventListener("click", () => {
  form.reset();
  writeAddress();
  setting.focus({ preventScroll: true });
});

// Back returns the focus to the link that was followed.
for (const [place, link] of links.entries()) {
  link.addEventListener("click", () => {
    history.replaceState({ left: place }, "");
    if (link.hash === location.hash) reveal();
  });
}
addEventListener("popstate", () => {
  readAddress();
  setTimeout(() => (history.state ? links[history.state.left].focus() : reveal()));
});

const measure = () => document.documentElement.style.setProperty("--bar", `${bar.offsetHeight}px`);
new ResizeObserver(measure).observe(bar);
readAddress();
measure();
addEventListener("pageshow", (event) => (event.persisted || history.state ? readAddress() : reveal()));

let opened = [];
addEventListener("beforeprint", () => {
  opened = all("details:not([open], .unprinted)");
  for (const details of opened) details.open = true;
});
addEventListener("afterprint", () => opened.forEach((details) => (details.open = false)));
