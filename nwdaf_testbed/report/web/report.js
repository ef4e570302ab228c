// A report: one view that never changes, and for a single run its messages.

const drawn = viewer()(embedded("view"));
const messages = document.getElementById("messages") && embedded("messages");
if (messages?.status.length) main.append(sequenceChart(messages));
drawn.then(() => { document.body.dataset.ready = "true"; });
