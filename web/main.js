// The entry point: signs in, and runs the console until the session ends.

import { call, hasSignedIn, session, signIn } from "./api.js";
import { run } from "./app.js";
import { button, messageOf, notices, notify } from "./controls.js";
import { fill, h } from "./dom.js";
import { findProvider, finishSignIn, isBackFromProvider, leaveForProvider } from "./sso.js";

/** @param {unknown} [reason] */
async function showSignIn(reason) {
  const choices = h("p");
  document.title = "Sign in · Airlock";
  fill(
    document.body,
    h(
      "main",
      { className: "empty" },
      h("img", { src: "/console/icon.svg", alt: "", width: 56 }),
      h("h1", {}, "Sign in to Airlock"),
      choices,
      h("p", {}, "Run ", h("code", {}, "airlock console"), " and open the link that it prints."),
      Boolean(reason) && h("p", { className: "dim", role: "alert" }, messageOf(reason)),
    ),
    notices,
  );
  const provider = await findProvider();
  if (provider)
    fill(
      choices,
      button("Use your company's login", () => leaveForProvider(provider), "primary"),
    );
}

const holdsLink = () => location.hash.startsWith("#alk_");

async function spendLink() {
  const link = location.hash.slice(1);
  history.replaceState(null, "", location.pathname);
  await signIn(link).catch((error) => {
    if (!hasSignedIn()) throw error;
    notify("That link is spent or has expired, so you are still signed in as before.", "warn");
  });
}

// A link that is pasted into an open console changes only the fragment.
addEventListener("hashchange", () => holdsLink() && location.reload());
session.life.signal.onabort = () => showSignIn(session.life.signal.reason);

try {
  if (holdsLink()) await spendLink();
  else if (isBackFromProvider()) await finishSignIn();
  if (hasSignedIn()) {
    session.status = await call("GET", "");
    await run();
  } else {
    showSignIn();
  }
} catch (error) {
  showSignIn(error);
}
