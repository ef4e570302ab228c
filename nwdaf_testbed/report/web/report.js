// A report: one view that never changes, and for a single run its messages.

const drawn = viewer()(embedded("view"));
const messages = document.getElementById("messages") && embedded("messages");
if (messages?.status.length) main.append(sequenceChart(messages));

const sections = [...document.querySelectorAll("#figure-timeline, [id^=table-], #sequence")];
document.querySelector("nav").append(...sections.map(section =>
  el("a", { href: `#${section.id}` }, section.querySelector("h2").textContent)));
drawn.then(() => { document.body.dataset.ready = performance.now(); });
