// Lays JSON out for reading. It works on the text, since parsing would round long numbers and drop repeated names.

import { html } from "./vendor/lit-html.js";

/** Colouring makes an element of each token, so a longer text is shown as it is. */
const MOST_CHARACTERS = 200_000;
const MOST_INDENTS = 40;
const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s"{}[\],:]+/g;

/**
 * Returns a value for display: laid out if it is a JSON object or array, and otherwise as it is.
 * @param {string} text
 */
export function formatted(text) {
  if (text.length > MOST_CHARACTERS || !isObjectOrArray(text)) return text;
  const tokens = text.match(TOKEN) ?? [];
  let depth = 0;
  const lineBreak = () => `\n${"  ".repeat(Math.min(depth, MOST_INDENTS))}`;
  return tokens.map((token, place) => {
    if (token === "{" || token === "[") {
      depth += 1;
      return token + lineBreak();
    }
    if (token === "}" || token === "]") {
      depth -= 1;
      return lineBreak() + token;
    }
    if (token === ",") return token + lineBreak();
    if (token === ":") return ": ";
    const valueKind = token.startsWith('"') ? "json-string" : "json-literal";
    return html`<span class=${tokens[place + 1] === ":" ? "json-name" : valueKind}>${token}</span>`;
  });
}

/** @param {string} text */
function isObjectOrArray(text) {
  try {
    const value = JSON.parse(text);
    return typeof value === "object" && value !== null;
  } catch {
    return false;
  }
}
