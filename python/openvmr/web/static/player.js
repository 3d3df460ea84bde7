// The player and the timeline under it. A file that the browser cannot play is shown through converted previews,
// one short piece after another.
import { clock, element, get } from "./common.js";

const PIECE_SECONDS = 20;
const CLOCK_SLACK = 0.5; // Seconds.
const player = element("player");
const unplayable = new Set();

let video = null; // { id, name, duration }
let piece = null; // { start, end } of the preview in the player, or null for the file itself
let wanted = 0;
let stopAt = Infinity;
let latest = 0;

/** Play a moment, under its video's scores and the other moments in it. */
export function play(moment, timeline, moments) {
  video = { id: moment.id, name: moment.video, duration: timeline.duration };
  element("viewer").hidden = false;
  draw(timeline, moments.filter((other) => other.id === moment.id));
  jump(moment.start, moment.end);
}

export function close() {
  latest += 1;
  player.pause();
  element("viewer").hidden = true;
}

async function jump(start, end = Infinity) {
  const turn = ++latest;
  [wanted, stopAt] = [start, end];
  element("playing").textContent = video.name;
  if (unplayable.has(video.id)) {
    const next = { start, end: Math.min(start + PIECE_SECONDS, end, video.duration) };
    player.pause();
    element("playing").textContent = `${video.name} (converting for the browser…)`;
    const clip = await get(`videos/${video.id}/preview`, next).then((response) => response.blob(), (error) => error);
    if (turn !== latest) return;
    element("playing").textContent = `${video.name} (${clip instanceof Error ? clip.message : "converted"})`;
    if (clip instanceof Error) return;
    URL.revokeObjectURL(player.src);
    [piece, player.src] = [next, URL.createObjectURL(clip)];
    player.currentTime = 0;
  } else {
    const source = `api/videos/${video.id}`;
    if (player.getAttribute("src") !== source) [piece, player.src] = [null, source];
    player.currentTime = start;
  }
  player.play().catch(() => {}); // Refused when another jump comes first.
}

function fallBack() {
  if (unplayable.has(video.id)) return;
  unplayable.add(video.id);
  jump(wanted, stopAt);
}

function draw({ duration, scores }, moments) {
  const steps = scores.map((score, index) => `V${1 - 0.94 * score}H${(index + 1) / scores.length}`);
  element("curve").setAttribute("d", `M0 1${steps.join("")}V1Z`);
  element("spans").replaceChildren(...moments.map(({ start, end }) => {
    const span = document.createElementNS(element("timeline").namespaceURI, "rect");
    span.setAttribute("x", start / duration);
    span.setAttribute("width", (end - start) / duration);
    span.setAttribute("height", 1);
    return span;
  }));
}

player.addEventListener("error", fallBack);
player.addEventListener("loadedmetadata", () => {
  const soundOnly = player.videoWidth === 0;
  const cannotSeek = !Number.isFinite(player.duration);
  // Browsers disagree on where a file begins whose first frame is not stamped zero.
  const late = player.seekable.length > 0 && player.seekable.start(0) > CLOCK_SLACK;
  const otherClock = !piece && (late || Math.abs(player.duration - video.duration) > CLOCK_SLACK);
  if (soundOnly || cannotSeek || otherClock) fallBack();
});
player.addEventListener("timeupdate", () => {
  const time = (piece?.start ?? 0) + player.currentTime;
  element("position").textContent = `${clock(time)} of ${clock(video.duration)}`;
  for (const end of ["x1", "x2"]) element("playhead").setAttribute(end, time / video.duration);
  if (time >= stopAt - 0.25 && !player.paused) { // This event comes about four times a second.
    stopAt = Infinity;
    player.pause();
  }
});
player.addEventListener("ended", () => {
  if (piece && piece.end < Math.min(stopAt, video.duration)) jump(piece.end, stopAt);
});
element("timeline").addEventListener("click", (event) => {
  const box = event.currentTarget.getBoundingClientRect();
  jump(Math.min(Math.max((event.clientX - box.left) / box.width, 0), 0.999) * video.duration);
});
