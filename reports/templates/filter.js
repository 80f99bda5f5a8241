const form = document.querySelector("form");
const items = [...document.querySelectorAll("[data-words]")];
const claims = items.filter((item) => item.matches("section"));

function filter() {
  const words = form.words.value.toLowerCase().split(/\s+/);
  const verdicts = new FormData(form).getAll("verdict");
  for (const item of items) {
    const { words: text, verdict } = item.dataset;
    const matches = words.every((word) => text.toLowerCase().includes(word));
    const kept = matches && (!verdict || verdicts.includes(verdict));
    item.classList.toggle("out", !kept);
  }
  const shown = claims.filter((claim) => !claim.classList.contains("out"));
  form.count.value = `${shown.length} of ${claims.length} claims`;
}

form.hidden = false;
form.addEventListener("input", filter);
form.addEventListener("submit", (event) => event.preventDefault());
filter();

let opened = [];
addEventListener("beforeprint", () => {
  opened = [...document.querySelectorAll("details.printed:not([open])")];
  opened.forEach((details) => (details.open = true));
});
addEventListener("afterprint", () => opened.forEach((details) => (details.open = false)));
