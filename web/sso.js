// Signs in with the company's login: OpenID Connect's authorization code flow, with PKCE.

import { call, keepToken } from "./api.js";

const ATTEMPT = "airlock-sign-in";

/** @typedef {{ url: string, authorization_endpoint: string, client_id: string, scope: string }} Provider */

/** @param {Uint8Array} bytes */
const base64url = (bytes) =>
  btoa(String.fromCharCode(...bytes))
    .replaceAll("+", "-")
    .replaceAll("/", "_")
    .replaceAll("=", "");

const random = () => base64url(crypto.getRandomValues(new Uint8Array(32)));
/** @param {string} text */
const sha256 = async (text) =>
  new Uint8Array(await crypto.subtle.digest("SHA-256", new TextEncoder().encode(text)));

const redirectUri = () => `${location.origin}/console/`;

/** Null if the server has no single sign-on. @returns {Promise<Provider | null>} */
export const findProvider = () =>
  fetch("/v1/sso").then(
    (response) => (response.ok ? response.json() : null),
    () => null,
  );

/** @param {Provider} provider */
export async function leaveForProvider({ url: server, authorization_endpoint, client_id, scope }) {
  const [state, nonce, code_verifier] = [random(), random(), random()];
  const bound = Array.from(await sha256(`${server} ${nonce}`), (byte) => byte.toString(16).padStart(2, "0"));
  sessionStorage.setItem(ATTEMPT, JSON.stringify({ state, nonce, code_verifier, place: location.hash }));

  const url = new URL(authorization_endpoint);
  const challenge = { code_challenge: base64url(await sha256(code_verifier)), code_challenge_method: "S256" };
  const query = {
    response_type: "code",
    redirect_uri: redirectUri(),
    client_id,
    scope,
    state,
    nonce: bound.join(""),
  };
  for (const [name, value] of Object.entries({ ...query, ...challenge })) url.searchParams.set(name, value);
  location.assign(url);
}

export const isBackFromProvider = () => new URLSearchParams(location.search).has("state");

export async function finishSignIn() {
  const answer = new URLSearchParams(location.search);
  const { state, place = "", ...proof } = JSON.parse(sessionStorage.getItem(ATTEMPT) ?? "{}");
  sessionStorage.removeItem(ATTEMPT);
  history.replaceState(null, "", location.pathname + place);
  if (answer.get("state") !== state) throw new Error("this tab did not begin that sign-in; sign in again");
  if (answer.has("error"))
    throw new Error(`the provider says: ${answer.get("error_description") ?? answer.get("error")}`);

  const request = { ...proof, code: answer.get("code"), redirect_uri: redirectUri(), console: true };
  keepToken((await call("POST", "/sso/sessions", request)).token);
}
