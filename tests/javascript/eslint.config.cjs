// NODE_PATH, which tests/setup exports, leads to these packages.
const js = require("@eslint/js");
const globals = require("globals");

module.exports = [
  js.configs.recommended,
  { files: ["services/**/*.js"], languageOptions: { globals: globals.browser } },
  { files: ["tests/**/*.cjs"], languageOptions: { globals: globals.node } },
];
