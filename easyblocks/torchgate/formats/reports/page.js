// The list of tests. The address says what it shows, so that a link or the back button can bring it back.
const STEP = 100, LONGEST_NAME = 500;
const byId = id => document.getElementById(id);
const form = document.querySelector("form"), inputs = form.elements, list = byId("tests");
const fields = ["text", "outcome", "order", "list", "suite"];
const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const plain = text => text.toLowerCase().replaceAll("::", ".");

async function unpack() {
  const text = atob(byId("data").textContent), bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const data = await unpack().catch(error => {
  byId("found").textContent = `The tests cannot be listed: the file is damaged, or the browser is too old (${error}).`;
  throw error;
});
const texts = data.texts, plainTexts = texts.map(plain);
// A row is a test, a suite that has no tests to show, or a smoke check.
const rows = data.rows.map(([id, seconds, attempts, suite, noun, outcome, note, message, node, rerun]) => (
  {id, key: plain(id), seconds, attempts, suite, note, message, node, rerun, noun: texts[noun], outcome: texts[outcome]}
));
const fails = row => data.failing.includes(row.outcome) || row.outcome === "broken";
const rank = row => (fails(row) ? 0 : row.outcome === "flaky" ? 1 : 2);
const failuresFirst = some => [0, 1, 2].flatMap(each => some.filter(row => rank(row) === each));
const allRows = failuresFirst(rows), ownTests = failuresFirst(rows.slice(0, data.ownTests));
data.lists.forEach(({cause, rows: places}, number) => {
  if (cause) for (const at of places) (rows[at].causes ??= []).push(number);
});

// Search

function hasWord(word) {
  const inText = plainTexts.map(text => text.includes(word));
  const choices = word.split(/(?<=(?:float|int|complex)\d+|bool)\//);  // as in "sin for float32/float64"
  const inCause = data.lists.map(({cause}) => choices.some(choice => plain(cause).includes(choice)));
  return row => inText[row.suite] || inText[row.note] || inText[row.message] || row.key.includes(word)
    || word === row.outcome || word === plainTexts[row.node] || row.causes?.some(number => inCause[number]);
}

// The punctuation around a copied name, such as the dots behind one that was cut, is not part of it.
function hasWords(text) {
  const words = plain(text).split(/\s+/).map(word => word.replace(/^['"`(]+|['"`),;:.]+$/g, "") || word);
  const checks = words.map(hasWord);
  return row => checks.every(check => check(row));
}

// SUITE[VARIANT]::TEST, pytest's test/SUITE.py::Class::test, or the command that PyTorch prints to repeat a failure.
function hasAddress(text) {
  const address = /(?:^|\s)['"`]?([^\s:[]+?)(?:\.py(?:$|::|\s+)|\[(\S+?)\](?:$|::)|::)(.*?)['"`]?$/;
  const [, file, variant, rest] = text.toLowerCase().match(address) ?? [];
  if (!file) return () => false;
  const isSuite = plainTexts.map(label => {
    const suite = "/" + label.split(" [")[0].replace(/\.py$/, "");
    const isFile = ("/" + file).endsWith(suite) || suite.endsWith("/" + file);
    return isFile && (!variant || label.endsWith(` [${variant}]`));
  });
  const id = plain(rest.replace(/^-k /, ""));
  // pytest's summary puts " - " and the error behind the id.
  return row => isSuite[row.suite] && (row.key.includes(id) || (row.key && id.startsWith(row.key + " - ")));
}

function search(some, text) {
  const isCommand = row => text.includes("::") && texts[row.rerun].includes(text);
  const checks = [isCommand, hasAddress(text), hasWords(text)];
  const found = some.filter(row => checks.some(check => check(row)));
  const wanted = plain(text), isExact = row => wanted.endsWith(row.key || plainTexts[row.suite]);
  return found.filter(isExact).concat(found.filter(row => !isExact(row)));
}

function isChosen({suite, outcome}, label, its) {
  const hasOutcome = outcome === "failing" ? data.failing.includes(its) : its === outcome;
  return (!suite || label === suite) && (!outcome || hasOutcome);
}

function select(wanted) {
  let chosen = data.lists[wanted.list]?.rows.map(at => rows[at]) ?? (wanted.text ? allRows : ownTests);
  chosen = chosen.filter(row => isChosen(wanted, texts[row.suite], row.outcome));
  if (wanted.text) chosen = search(chosen, wanted.text);
  return wanted.order === "time" ? chosen.sort((a, b) => b.seconds - a.seconds) : chosen;
}

// The list

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), {className});
  made.append(...children.filter(Boolean));
  return made;
}

function causeLink(number) {
  const {title, rows: places} = data.lists[number];
  const link = Object.assign(element("a", "find", plural(places.length, "test")), {href: `#list=${number}`});
  return element("p", "", link, ` with this cause: ${title}`);
}

function draw(row) {
  const isLong = row.id.length > LONGEST_NAME, [note, message, node] = [row.note, row.message, row.node].map(at => texts[at]);
  const facts = [node && `On ${node}.`, row.attempts && `${plural(row.attempts, "attempt")}.`].filter(Boolean).join(" ");
  return element("details", "",
    element("summary", "",
      element("span", fails(row) ? "bad" : row.outcome, row.outcome),
      element("span", "name", `${texts[row.suite]} ${row.id.slice(0, LONGEST_NAME)}${isLong ? "..." : ""}`.trim()),
      element("span", "number", row.attempts && `${row.seconds.toFixed(2)} s`),
      note && element("span", "quiet", note)),
    isLong && element("pre", "name", row.id),
    message && element("pre", "", message),
    texts[row.rerun] && element("p", "rerun", "To repeat it: ", element("code", "", texts[row.rerun])),
    element("p", "", facts),
    ...(row.causes ?? []).map(causeLink));
}

let chosen = [];

function append(elements) {
  for (const each of elements) list.append(each);
  const left = chosen.length - list.childElementCount;
  Object.assign(byId("more"), {hidden: !left, textContent: `Show more (${left} left)`});
}

// It names every filter that is in force.
function describe(wanted) {
  const counts = new Map(chosen.length ? [] : [["test", 0]]);
  for (const {noun} of chosen) counts.set(noun, (counts.get(noun) ?? 0) + 1);
  const title = data.lists[wanted.list]?.title;
  return [...counts].map(([noun, count]) => plural(count, noun)).join(", ")
    + (wanted.outcome && ` (${wanted.outcome})`) + (wanted.suite && ` in ${wanted.suite}`) + (title ? `: ${title}` : "");
}

function describeUnnamed(wanted) {
  const entries = wanted.list ? [] : data.unnamed.filter(([label, outcome]) => isChosen(wanted, label, outcome));
  const count = entries.reduce((sum, [, , each]) => sum + each, 0);
  return count ? `The input counts ${plural(count, "more test")} without naming them.` : "";
}

// Returns the address of what it shows. The elements are those that showed the same before.
function show(elements) {
  const wanted = Object.fromEntries(fields.map(name => [name, inputs[name].value.trim()]));
  wanted.suite = inputs.suite.value;
  const given = Object.entries(wanted).filter(([, value]) => value);
  chosen = select(wanted);
  byId("found").textContent = describe(wanted);
  byId("unnamed").textContent = describeUnnamed(wanted);
  byId("clear").hidden = !given.length;
  list.replaceChildren();
  append(elements ?? chosen.slice(0, STEP).map(draw));
  return "#" + new URLSearchParams(given.length ? given : {text: ""});
}

byId("more").onclick = () => {
  const shown = list.childElementCount;
  append(chosen.slice(shown, 2 * shown).map(draw));
  list.children[shown].firstChild.focus();
};

let isOutcomeFromLink = false;

// A new search looks at all tests, whichever link was followed before.
form.oninput = ({target}) => {
  if (target === inputs.text) {
    inputs.list.value = inputs.suite.value = "";
    if (isOutcomeFromLink) inputs.outcome.value = "";
  }
  if (target === inputs.outcome) isOutcomeFromLink = false;
  history.replaceState(entry, "", show());
};
form.onsubmit = event => event.preventDefault();

// The history. The browser restores the scroll position of an entry, and this restores its rows and its focus.

const places = new Map();
let entry = history.state ?? Math.random();

function readAddress(elements) {
  const wanted = new URLSearchParams(location.hash.slice(1));
  for (const name of fields) inputs[name].value = wanted.get(name) ?? "";
  isOutcomeFromLink = !inputs.text.value;
  show(elements);
}

function goToTarget() {
  const target = location.hash.includes("=") ? byId("found") : byId(location.hash.slice(1));
  if (!target) return;
  if (target !== inputs.text) target.tabIndex = -1;
  target.focus({preventScroll: true});
  target.closest("section")?.scrollIntoView();
}

function enter(focus) {
  places.set(entry, {elements: [...list.children], focus});
  entry = history.state ?? Math.random();
  history.replaceState(entry, "");
  const place = places.get(entry);
  readAddress(place?.elements);
  if (place) place.focus.focus({preventScroll: true});
  else goToTarget();
}

addEventListener("popstate", () => enter(document.activeElement));
addEventListener("click", event => {
  const link = event.target.closest("a"), address = link?.getAttribute("href");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.pushState(null, "", address);
  enter(link);
});

const suiteRows = [...document.querySelectorAll("#suites > tr")];
byId("slowest")?.addEventListener("click", ({target}) => {
  const byTime = target.getAttribute("aria-pressed") === "false";
  target.setAttribute("aria-pressed", byTime);
  byId("suites").append(...(byTime ? [...suiteRows].sort((a, b) => b.dataset.seconds - a.dataset.seconds) : suiteRows));
});

// What was typed while the data was unpacked is kept. After a reload, the browser restores the scroll position.
if (inputs.text.value) {
  history.replaceState(entry, "", show());
} else {
  readAddress();
  if (history.state === null) goToTarget();
  history.replaceState(entry, "");
}
