// Searching, and the state of the index. File names and sentences only ever reach the page as textContent.
import { clock, count, element, get } from "./common.js";
import { close, play } from "./player.js";

const TOP = 20;
const CLOSEST = 5;
const NOT_READY = 503;
const POLL_MILLISECONDS = 700;

let latest = 0;
let poll = null;
let searchAgain = null; // A sentence that was asked before all the videos were indexed.

async function search(sentence) {
  const turn = ++latest;
  const answer = await get("search", { q: sentence, top: TOP }).then((response) => response.json(), (error) => error);
  if (turn !== latest) return;
  const unfinished = answer.complete === false || answer.status === NOT_READY;
  searchAgain = unfinished ? sentence : null;
  if (answer instanceof Error) {
    if (unfinished) announce("Still indexing", "The answer will appear as soon as that is done.");
    else announce("Could not search", answer.message, true);
    list([], answer);
  } else {
    show(answer);
  }
  followIndexing();
}

function show(answer) {
  const soFar = answer.complete ? "" : ", so far: indexing is not finished";
  if (answer.probability === null) {
    announce(`Closest matches${soFar}`, "This encoder has no calibration, so they may not show it at all.");
  } else {
    const verdict = answer.present ? `Found ${count(answer.moments.length, "moment")}` : answer.reason;
    announce(verdict[0].toUpperCase() + verdict.slice(1) + soFar, `Probability ${percent(answer.probability)}`);
  }
  list(answer.moments, answer);
  element("closest").hidden = answer.present !== false;
  element("closest").onclick = () => {
    element("closest").hidden = true;
    element("detail").textContent += ". These come closest, but probably do not show it.";
    list(answer.candidates.slice(0, CLOSEST), answer);
  };
}

function announce(headline, detail, isError = false) {
  element("headline").textContent = headline;
  element("detail").textContent = detail;
  element("verdict").classList.toggle("error", isError);
  element("closest").hidden = true;
}

const percent = (share) => (share > 0.99 ? "over 99%" : share < 0.01 ? "under 1%" : `${Math.round(100 * share)}%`);

function list(moments, answer) {
  element("moments").replaceChildren(...moments.map((moment) => card(moment, moments, answer)));
  if (moments.length) element("moments").querySelector("button").click();
  else close();
}

function card(moment, moments, answer) {
  const item = element("moment").content.cloneNode(true);
  const button = item.querySelector("button");
  item.querySelector("img").src = `api/videos/${moment.id}/thumbnail?time=${(moment.start + moment.end) / 2}`;
  item.querySelector(".times").textContent = `${clock(moment.start)} – ${clock(moment.end)}`;
  item.querySelector(".score").textContent = `Score ${moment.score.toFixed(2)}`;
  item.querySelector(".name").textContent = button.title = moment.video;
  button.addEventListener("click", () => {
    for (const other of element("moments").querySelectorAll("button")) other.ariaCurrent = other === button;
    play(moment, answer.timelines[moment.id], moments);
  });
  return item;
}

/** Show the state of the index, and keep doing so while it grows. */
async function followIndexing() {
  clearTimeout(poll);
  const status = await get("status").then((response) => response.json(), (error) => error);
  if (status instanceof Error) {
    element("summary").textContent = status.message;
    return;
  }
  showStatus(status);
  clearTimeout(poll);
  if (status.indexing) poll = setTimeout(followIndexing, POLL_MILLISECONDS);
  else if (searchAgain !== null && !status.error) search(searchAgain);
}

function showStatus({ videos, skipped, files, indexing, progress, seconds_left: left, error }) {
  const total = clock(videos.reduce((sum, video) => sum + video.duration, 0));
  const ready = `${count(videos.length, "video")}, ${total} in all`;
  const working = `Indexing: ${videos.length} of ${count(files, "video")} ready${left ? `, ${clock(left)} left` : ""}`;
  element("summary").textContent = error ? `Indexing stopped: ${error}` : indexing ? working : ready;
  Object.assign(element("progress"), { hidden: !indexing, value: progress });
  element("skipped").hidden = !skipped.length;
  const unread = count(new Set(skipped.map(({ id }) => id)).size, "file");
  const inFull = skipped.some(({ start }) => start !== null) ? " in full" : "";
  element("skipped").querySelector("summary").textContent = `${unread} could not be read${inFull}`;
  element("skipped").querySelector("ul").replaceChildren(...skipped.map((lost) =>
    Object.assign(document.createElement("li"), { textContent: `${lost.video}${stretch(lost)}: ${lost.cause}` })));
}

const stretch = ({ start, end }) =>
  start === null ? "" : ` from ${clock(start)} ${end === null ? "on" : `to ${clock(end)}`}`;

element("search").addEventListener("submit", (event) => {
  event.preventDefault();
  search(element("sentence").value);
});
followIndexing();
