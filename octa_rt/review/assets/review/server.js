// Requests to the server, and the order in which the user's actions make them.
import { complain } from "review/messages.js";

let lastTurn = Promise.resolve();

export const address = (path, query = "") => `${path}${location.search}&${query}`;

/** The reply as an object, or else as bytes. With a `body` the request is a POST. */
export async function ask(path, { query, body } = {}) {
  const response = await fetch(address(path, query), body && { method: "POST", body: JSON.stringify(body) }).catch(
    () => {
      throw new Error("octa-rt review has stopped. The edits so far are saved: start it again to go on.");
    },
  );
  if (response.headers.get("Content-Type") !== "application/json") return response.arrayBuffer();
  const reply = await response.json();
  if (reply.error) throw new Error(reply.error);
  return reply;
}

/** Runs `action` after those before it, so that quick keys act on what the last one left. */
export function inTurn(action) {
  lastTurn = lastTurn.then(action).catch(complain);
  return lastTurn;
}
