// The live page: the run's view, asked for again and again, and the NFs with their buttons.

const setup = embedded("setup");
const answer = el("p", { role: "status" });
let nfs = [], ended = false;

async function order(what) {
  const request = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(what) };
  const reply = await fetch("orders", request).then(response => response.json(), () => ({ refused: "the run does not answer" }));
  const refusal = reply.refused ?? reply.detail?.[0]?.msg;
  answer.className = refusal ? "bad" : "";
  answer.textContent = refusal ? `Not done: ${refusal}.` : reply.waits ? "This takes effect as the next round starts." : "Under way.";
  if (reply.nfs) showNfs(reply.nfs);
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

async function refresh() {
  let spent = 0;
  if (!document.hidden) {
    const state = await fetch("state").then(response => response.json(), () => null);
    if (ended) return;
    if (state) {
      const started = performance.now();
      showNfs(state.nfs);
      await show(state.view);
      spent = performance.now() - started;
      document.body.dataset.ready = "true";
    }
  }
  // Drawing takes processor time from the run, so a slow machine gets fewer frames.
  setTimeout(() => ended || refresh(), Math.min(Math.max(1000, 20 * spent), 5000));
}

async function awaitEnd() {
  const end = await fetch("end").then(response => response.json(), () => null);
  ended = true;
  controls.replaceChildren(el("p", { role: "status" },
    end ? `The run is over. Its messages are in ${end.report}` : "The run no longer answers."));
  if (end) await show(end.view);
  document.body.dataset.ended = "true";
}

refresh();
awaitEnd();
