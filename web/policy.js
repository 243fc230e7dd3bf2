// A sandbox's policy, and changes to it.

import { call, mayApprove, mayManage, mayUse } from "./api.js";
import { button, messageOf, notify, submitOnEnter } from "./controls.js";
import { arrange, div, fill, h, say, span } from "./dom.js";
import { refresh } from "./state.js";
import { bytes, moment, pairs } from "./format.js";

const SECTIONS = /** @type {const} */ ([
  ["deny", "Deny"],
  ["ask", "Ask first"],
  ["allow", "Allow"],
  ["secrets", "Secrets"],
]);

/** @param {string} method @param {string} path @param {unknown} body */
async function change(method, path, body) {
  const { warnings } = await call(method, path, body);
  if (!warnings.length) notify("The new policy is in force.");
  for (const warning of warnings) notify(warning, "warn");
  await refresh();
}

/** @param {string} path the sandbox's @param {string} rule */
export const allow = (path, rule) => change("POST", `${path}/policy/allow`, { rule });

/** @param {Rule} rule */
function ruleItem(rule) {
  const { host, ...conditions } = typeof rule === "string" ? { host: rule } : rule;
  return h("li", {}, span("field", host), ...pairs(conditions).map((text) => span("field dim", text)));
}

/** @param {Policy} policy */
function sections(policy) {
  return SECTIONS.flatMap(([key, title]) => {
    const items = h("ul", { className: key });
    for (const rule of [policy[key] ?? []].flat()) items.append(ruleItem(rule));
    return [h("dt", {}, title), h("dd", {}, items.firstChild ? items : span("dim", "none"))];
  });
}

/** @param {Policy | undefined} limits those of the key that made the sandbox */
function keyLimits(limits) {
  if (!limits) return [];
  const budget = pairs(limits.budget ?? {}).join("\n") || "unlimited";
  const all = h(
    "dl",
    { ariaLabel: "The key's limits" },
    ...sections(limits),
    h("dt", {}, "Budget"),
    h("dd", {}, budget),
  );
  return [h("dt", {}, "Its key's limits"), h("dd", {}, all)];
}

/** @param {string} path @param {StandingAnswer[]} answers */
function standingAnswers(path, answers) {
  const items = answers.map(({ id, approved, request = id, by, time = "" }) =>
    h(
      "li",
      {},
      span("field", `${approved ? "Approved" : "Refused"}: ${request}`),
      by && span("field dim", `by ${by}, ${moment(time)}`),
      mayApprove() &&
        button("Withdraw", () => call("DELETE", `${path}/policy/approvals/${id}`).then(refresh)),
    ),
  );
  return items.length ? [h("dt", {}, "Standing answers"), h("dd", {}, h("ul", {}, ...items))] : [];
}

/** @param {Sandbox} sandbox */
function budgetUsage({ policy, usage }) {
  const items = /** @type {BudgetItem[]} */ (Object.keys(policy.budget ?? {}));
  const lines = items.map((item) => {
    /** @param {number | string | undefined} amount */
    const written = (amount) => (typeof amount === "number" && item !== "requests" ? bytes(amount) : amount);
    return `${item}: ${written(usage.spent[item])} of ${written(policy.budget?.[item])}`;
  });
  return lines.join("\n") || "unlimited";
}

/** @param {string} text */
function checkJson(text) {
  try {
    JSON.parse(text);
  } catch (error) {
    throw new Error(`The policy is not JSON: ${messageOf(error)}`);
  }
}

/** The draft is kept in the tab's storage, so that it survives a reload.
 * @param {string} path @param {() => void} done */
function makeEditor(path, done) {
  const text = h("textarea", { className: "scroller", ariaLabel: "Policy as JSON", spellcheck: false });
  const lifts = h("input", { type: "checkbox" });
  const lifting = h("label", { hidden: true }, lifts, "Also lift its key's limits");
  const slot = `airlock-draft:${path}`;
  let original = "";

  const keepDraft = () => sessionStorage.setItem(slot, JSON.stringify([original, text.value]));

  function close() {
    sessionStorage.removeItem(slot);
    done();
  }

  async function save() {
    // It is sent as it was typed, since JSON.parse keeps only the last of a repeated key.
    const policy = text.value;
    checkJson(policy);
    const now = JSON.stringify(await call("GET", `${path}/policy`));
    if (now !== original) {
      original = now;
      throw new Error("The policy has changed since you began. Save again to overwrite that change.");
    }
    await change("PUT", `${path}/policy?keep_key_limits=${!lifts.checked}`, policy);
    close();
  }

  text.oninput = keepDraft;
  return {
    parts: [div("bar", button("Save", save, "primary"), button("Cancel", close), lifting), text],
    lifting,
    /** @param {Policy} policy */
    begin(policy) {
      [original, text.value] = [JSON.stringify(policy), JSON.stringify(policy, null, 2)];
      lifts.checked = false;
      text.focus();
    },
    /** Returns whether there was a draft. */
    restore() {
      const draft = sessionStorage.getItem(slot);
      if (draft) [original, text.value] = JSON.parse(draft);
      return draft !== null;
    },
  };
}

/** @param {string} path @returns {Panel} */
export function policyPanel(path) {
  const [rules, budget] = [h("dl", { className: "scroller rules", tabIndex: 0 }), h("dd")];
  const field = h("input", { placeholder: "docs.example.com", ariaLabel: "A rule to allow" });
  const add = button("Allow", () => allow(path, field.value.trim()).then(() => (field.value = "")));
  const edit = button("Edit as JSON", beginEditing, "push");
  const parts = [mayUse() ? div("bar", field, add, edit) : div("bar"), rules];
  const element = div("panel", ...parts);
  const editor = makeEditor(path, () => {
    arrange(element, parts);
    edit.focus();
  });
  let shown = "";

  async function beginEditing() {
    const policy = await call("GET", `${path}/policy`);
    arrange(element, editor.parts);
    editor.begin(policy);
  }

  submitOnEnter(field, add);
  if (mayUse() && editor.restore()) arrange(element, editor.parts);
  return {
    element,
    update(sandbox) {
      say(budget, budgetUsage(sandbox));
      const { policy, key_policy, standing_answers = [] } = sandbox;
      const latest = JSON.stringify([policy, key_policy, standing_answers]);
      if (shown === latest) return;
      shown = latest;
      editor.lifting.hidden = !key_policy || !mayManage();
      fill(
        rules,
        ...sections(policy),
        h("dt", {}, "Budget"),
        budget,
        ...standingAnswers(path, standing_answers),
        ...keyLimits(key_policy),
      );
    },
  };
}
