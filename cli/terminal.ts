import { stringify } from 'yaml';
import { printable } from './printable.ts';

export type Colour = 'green' | 'red' | 'yellow' | 'dim' | 'bold';

/** How text for people is laid out. */
export interface Terminal {
  readonly paint: (colour: Colour, text: string) => string;
  /** Infinite in a pipe, where a line must stay whole for grep. */
  readonly width: number;
}

const CODES: Record<Colour, number> = { green: 32, red: 31, yellow: 33, dim: 2, bold: 1 };

export function terminalOf(stream: { isTTY?: boolean; columns?: number }, env: NodeJS.ProcessEnv): Terminal {
  const hasColour = stream.isTTY && !env.NO_COLOR && env.TERM !== 'dumb';
  return {
    paint: (colour, text) => (hasColour ? `\u001b[${CODES[colour]}m${text}\u001b[0m` : text),
    width: (stream.isTTY && stream.columns) || Infinity,
  };
}

export function print(lines: readonly string[]): void {
  if (lines.length > 0) process.stdout.write(`${lines.join('\n')}\n`);
}

export function serialise(value: unknown, format: 'json' | 'yaml'): string[] {
  const json = JSON.stringify(value, (_, it: unknown) => (typeof it === 'string' ? printable(it) : it), 2);
  return [format === 'json' ? json : stringify(JSON.parse(json), { version: '1.1', lineWidth: 0 }).trimEnd()];
}

/** Columns as kubectl sets them. `colourOf` picks the cells to paint. */
export function table(
  rows: readonly (readonly string[])[],
  { paint }: Terminal,
  colourOf: (row: number, column: number) => Colour | undefined = () => undefined,
): string[] {
  const cells = rows.map((row) => row.map(printable));
  const widths = (cells[0] ?? []).map((_, at) =>
    cells.reduce((max, row) => Math.max(max, row[at]?.length ?? 0), 0),
  );
  return cells.map((row, index) =>
    row
      .map((cell, at) => {
        const colour = colourOf(index, at);
        return (colour ? paint(colour, cell) : cell) + ' '.repeat((widths[at] ?? 0) - cell.length + 3);
      })
      .join('')
      .trimEnd(),
  );
}

export function wrap(text: string, width: number): string[] {
  const lines: string[] = [];
  for (const word of printable(text).split(' ')) {
    const last = lines.at(-1);
    if (last !== undefined && last.length + word.length < width) lines[lines.length - 1] = `${last} ${word}`;
    else lines.push(word);
  }
  return lines;
}

export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? '' : 's'}`;
}
