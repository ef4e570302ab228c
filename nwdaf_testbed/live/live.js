// The live page: the run's view, as the server sends it, and the NFs with their buttons.

const setup = embedded("setup");
const answer = el("p", { role: "status" });
let nfs = [], figures = [], latest = null, plotsRest = false;

async function order(what) {
  const request = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(what) };
  const reply = await fetch("orders", request).then(response => response.json(), () => ({ refused: "the run does not answer" }));
  const refusal = reply.refused ?? reply.detail?.[0]?.msg;
  answer.className = refusal ? "bad" : "";
  answer.textContent = refusal ? `Not done: ${refusal}.` : reply.waits ? "This takes effect as the next round starts." : "Under way.";
  if (reply.nfs && latest) showNfs(latest.nfs = reply.nfs);
  return !refusal;
}

const number = (value, min, step) => el("input", { type: "number", value, min, step, required: true });
const slowSeconds = number(3, 0, "any"), slowRounds = number(3, 1, 1);

function nfCard({ name, role }) {
  const status = el("span", { className: "soft" });
  let running = false;
  const act = (text, what) => button(text, `${text} ${name}`, () => order({ nf: name, ...what() }));
  // One button for both, so that the keyboard's focus survives the change.
  const presence = act("Remove", () => ({ action: running ? "leave" : "join" }));
  const crash = act("Crash", () => ({ action: "crash" }));
  const slow = act("Slow", () => ({ action: "stall", seconds: slowSeconds.valueAsNumber, rounds: slowRounds.valueAsNumber }));
  const node = el("li", {}, el("p", {}, el("b", {}, name), " ", status), ...role === "client" ? [presence, crash, slow] : []);
  return {
    node,
    update({ state, note }) {
      running = !["absent", "stopped", "crashed", "failed"].includes(state);
      node.className = state;
      status.textContent = [role === name ? "" : role, state, note].filter(Boolean).join(" · ");
      presence.textContent = running ? "Remove" : "Add";
      presence.ariaLabel = `${presence.textContent} ${name}`;
      crash.ariaDisabled = slow.ariaDisabled = !running;
    },
  };
}

const list = el("ul", { className: "nfs" }), showCards = cards(list, nfCard);
const search = el("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter NFs", oninput: () => showNfs(nfs, true) });
const nfsPerPage = 16;
const matchingNfs = () => nfs.filter(nf => `${nf.name} ${nf.state}`.toLowerCase().includes(search.value.toLowerCase()));
const nfPages = pager("NFs", nfsPerPage, (from, to) => showCards(matchingNfs().slice(from, to)));

function showNfs(newer, fromStart) {
  nfs = [...newer.filter(nf => nf.role !== "client"), ...newer.filter(nf => nf.role === "client")];
  search.hidden = nfs.length <= nfsPerPage;
  nfPages.resize(matchingNfs().length, fromStart);
}

const newName = el("input", { required: true, maxLength: 200, size: 12 }), newData = el("input", { value: setup.data });
async function addClient(event) {
  event.preventDefault();
  if (await order({ action: "add", nf: newName.value, data: newData.value })) newName.value = "";
}

const stopText = setup.ownConsumer ? "Stop training" : "Stop all NFs";
const controls = el("section", { className: "card", id: "controls" },
  bar(el("h2", {}, "Network functions"), search, button(stopText, stopText, () => order({ action: "stop" }))),
  list, nfPages.node,
  el("form", { className: "bar", onsubmit: addClient },
    el("label", {}, "New client", newName), el("label", { className: "grow" }, "Its data", newData), el("button", {}, "Add client")),
  bar(el("label", {}, "Slow means", slowSeconds, "s longer"), el("label", {}, "for", slowRounds, "rounds")),
  answer);
const show = viewer(controls);

// Plots take processor time from the run, so they rest 50 times as long as they took to draw.
async function drawLatest() {
  if (!latest || document.hidden) return;
  const { view, nfs } = latest, started = performance.now();
  showNfs(nfs);
  if (plotsRest) return show({ ...view, figures });
  [plotsRest, figures] = [true, view.figures];
  await show(view);
  document.body.dataset.ready = "true";
  setTimeout(() => {
    plotsRest = false;
    if (latest?.view !== view) drawLatest();
  }, Math.min(50 * (performance.now() - started), 5000));
}

function end(words) {
  latest = null;
  states.close();
  controls.replaceChildren(el("p", { role: "status" }, words));
}

const states = new EventSource("states");
states.onerror = () => end("The run no longer answers.");
states.onmessage = ({ data }) => {
  const state = latest = JSON.parse(data);
  if (!state.report) return drawLatest();
  end(`The run is over. Its messages are in ${state.report}`);
  show(state.view);
};
document.addEventListener("visibilitychange", drawLatest);
