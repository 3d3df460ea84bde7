export const element = (id) => document.getElementById(id);

export const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;

/** Seconds as h:mm:ss. */
export function clock(seconds) {
  const whole = Math.round(seconds);
  const two = (number) => String(number).padStart(2, "0");
  return `${Math.floor(whole / 3600)}:${two(Math.floor(whole / 60) % 60)}:${two(whole % 60)}`;
}

/** Fetch from the API. A refusal is thrown as an Error with the server's own words. */
export async function get(path, parameters = {}) {
  const response = await fetch(`api/${path}?${new URLSearchParams(parameters)}`).catch(() => {
    throw new Error("openvmr serve is no longer running");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  const message = typeof body.detail === "string" ? body.detail : response.statusText;
  throw Object.assign(new Error(message), { status: response.status });
}
