import css from "@eslint/css";
import js from "@eslint/js";
import globals from "globals";

export default [
  { ...js.configs.recommended, files: ["**/*.{js,mjs}"] },
  { files: ["assets/*.js"], languageOptions: { sourceType: "script", globals: globals.browser } },
  {
    files: ["assets/*.css"],
    language: "css/css",
    plugins: { css },
    rules: { ...css.configs.recommended.rules, "css/use-baseline": ["error", { available: "newly" }] },
  },
];
