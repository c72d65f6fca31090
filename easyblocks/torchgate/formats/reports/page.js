// The list of tests. What it shows is kept in the address, so that a link or the back button can bring it back.
const STEP = 100, LONGEST_NAME = 500;
const byId = id => document.getElementById(id);
const form = document.querySelector("form");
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
const tests = data.tests.map(([id, seconds, attempts, suite, outcome, note, message, node, rerun]) => (
  {id, key: plain(id), seconds, attempts, suite, note, message, node, rerun, outcome: texts[outcome]}
));
const fails = test => data.failing.includes(test.outcome);
const rank = test => (fails(test) ? 0 : test.outcome === "flaky" ? 1 : 2);
const failuresFirst = [0, 1, 2].flatMap(each => tests.filter(test => rank(test) === each));
for (const [key, [, members]] of Object.entries(data.lists)) {
  if (key.startsWith("cause-")) for (const at of members) tests[at].cause = key;
}

// Each word must be in the test's id, suite or message.
function hasWords(text) {
  const words = text.split(/\s+/).map(word => [word, plainTexts.map(each => each.includes(word))]);
  return test => words.every(([word, has]) => has[test.suite] || has[test.note] || has[test.message] || test.key.includes(word));
}

// Also takes "test/test_ops.py::Class::test", and the command that PyTorch prints to repeat a failure.
function matcher(text) {
  const anywhere = hasWords(plain(text));
  const [, file, rest] = text.toLowerCase().match(/(?:^|\s)(\S+)\.py(?:$|::|\s+)(.*)/) ?? [];
  if (!file) return anywhere;
  const isFile = plainTexts.map(label => {
    const suite = "/" + label.split(" [")[0].replace(/\.py$/, "");
    return ("/" + file).endsWith(suite) || suite.endsWith("/" + file);
  });
  const id = plain(rest.replace(/^-k /, ""));
  // pytest's summary puts " - " and the error behind the id.
  return test => (isFile[test.suite] && (test.key.includes(id) || id.startsWith(test.key + " - "))) || anywhere(test);
}

function select({text, outcome, order, list, suite}) {
  let chosen = data.lists[list]?.[1].map(at => tests[at]) ?? failuresFirst;
  if (suite) chosen = chosen.filter(test => texts[test.suite] === suite);
  if (outcome) chosen = chosen.filter(outcome === "failing" ? fails : test => test.outcome === outcome);
  if (text) chosen = chosen.filter(matcher(text));
  if (order === "time") return [...chosen].sort((a, b) => b.seconds - a.seconds);
  const wanted = plain(text), isExact = test => wanted.endsWith(test.key);
  return text ? chosen.filter(isExact).concat(chosen.filter(test => !isExact(test))) : chosen;
}

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), {className});
  made.append(...children.filter(Boolean));
  return made;
}

function row(test) {
  const isLong = test.id.length > LONGEST_NAME, [note, message, node] = [test.note, test.message, test.node].map(at => texts[at]);
  const facts = [node && `On ${node}.`, test.attempts && `${plural(test.attempts, "attempt")}.`].filter(Boolean).join(" ");
  const cause = test.cause && element("a", "find", `${plural(data.lists[test.cause][1].length, "test")} with this cause`);
  if (cause) cause.href = `#list=${test.cause}`;
  return element("details", "",
    element("summary", "",
      element("span", fails(test) ? "bad" : test.outcome, test.outcome),
      element("span", "name", `${texts[test.suite]} ${test.id.slice(0, LONGEST_NAME)}${isLong ? "..." : ""}`),
      element("span", "number", test.attempts && `${test.seconds.toFixed(2)} s`),
      note && element("span", "quiet", note)),
    isLong && element("pre", "name", test.id),
    message && element("pre", "", message),
    texts[test.rerun] && element("p", "rerun", "To repeat it: ", element("code", "", texts[test.rerun])),
    element("p", "", facts, " ", cause));
}

let chosen = [];

function showMore() {
  const shown = byId("tests").childElementCount;
  byId("tests").append(...chosen.slice(shown, shown + Math.max(STEP, shown)).map(row));
  const left = chosen.length - byId("tests").childElementCount;
  Object.assign(byId("more"), {hidden: !left, textContent: `Show more (${left} left)`});
}

function show() {
  const wanted = Object.fromEntries(fields.map(name => [name, form.elements[name].value]));
  const given = Object.entries(wanted).filter(([, value]) => value), title = data.lists[wanted.list]?.[0];
  chosen = select({...wanted, text: wanted.text.trim()});
  byId("found").textContent = plural(chosen.length, "test") + (wanted.suite && ` in ${wanted.suite}`) + (title ? `: ${title}` : "");
  byId("clear").hidden = !given.length;
  byId("tests").replaceChildren();
  showMore();
  return "#" + new URLSearchParams(given.length ? given : {text: ""});
}

function follow() {
  const wanted = new URLSearchParams(location.hash.slice(1));
  for (const name of fields) form.elements[name].value = wanted.get(name) ?? "";
  show();
  if (location.hash.includes("=")) byId("finder").scrollIntoView();
}

const suiteRows = [...document.querySelectorAll("#suites > tr")];
byId("slowest")?.addEventListener("click", ({target}) => {
  const byTime = target.getAttribute("aria-pressed") === "false";
  target.setAttribute("aria-pressed", byTime);
  byId("suites").append(...(byTime ? [...suiteRows].sort((a, b) => b.dataset.seconds - a.dataset.seconds) : suiteRows));
});
byId("timeline")?.addEventListener("click", ({target}) => {
  if (!target.dataset.suite) return;
  location.hash = new URLSearchParams({suite: target.dataset.suite});
  follow();
});
// A link to what is already shown changes no address.
addEventListener("click", ({target}) => target.matches("a.find") && target.hash === location.hash && follow());
addEventListener("hashchange", follow);
byId("more").onclick = showMore;
form.oninput = () => history.replaceState(null, "", show());
form.onsubmit = event => event.preventDefault();
// What was typed while the data was unpacked is kept.
form.elements.text.value ? show() : follow();
