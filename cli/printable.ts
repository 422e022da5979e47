/** Much of what we print is a pod's own text, which must not move the cursor, reorder a line or forge one. */
export function printable(text: string): string {
  return text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (it) => (/[\t\n\r]/.test(it) ? ' ' : '\ufffd'));
}
