import { createRequire } from "node:module";

const require = createRequire(new URL("build/node/", import.meta.url));
const globals = require("globals");
const typescript = require("typescript-eslint");

const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "srcdoc"];

export default [
  { ignores: ["build/", "sdk/typescript/dist/"] },
  require("@eslint/js").configs.recommended,
  { rules: { eqeqeq: "error", "no-eval": "error", "no-var": "error", "prefer-const": "error" } },
  ...typescript.configs.recommended.map((config) => ({ ...config, files: ["**/*.ts"], ignores: ["web/"] })),
  { ignores: ["web/"], languageOptions: { globals: globals.node } },
  {
    files: ["web/*.js"],
    languageOptions: { globals: globals.browser },
    rules: {
      "no-restricted-properties": [
        "error",
        ...markup.map((property) => ({ property, message: "Text stays text: build elements with h()." })),
      ],
      "no-shadow": "error",
    },
  },
];
