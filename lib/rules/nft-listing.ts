import type { Chain } from './chain.ts';

/**
 * Splits the output of `nft list ruleset`. A base chain's `type … hook …` line is its first rule. Whatever
 * else a table holds (a set, `flags dormant`) becomes an empty chain of that name, so that it is noticed.
 */
export function parseNftListing(text: string): Chain[] {
  const chains: { table: string; name: string; rules: string[]; natPriority?: number }[] = [];
  let table = '';
  for (const line of text.split('\n')) {
    const content = line.trim();
    const chain = chains.at(-1);
    if (content === '' || content === '}') continue;
    if (line.startsWith('table ')) {
      table = line.split(' ').slice(1, 3).join(' ');
    } else if (/^\t[^\t]/.test(line)) {
      chains.push({ table, name: content.replace(/^chain | \{$/g, ''), rules: [] });
    } else if (line.startsWith('\t\t') && chain) {
      chain.rules.push(content);
      const priority = /^type nat hook output priority (-?\d+);/.exec(content)?.[1];
      if (priority !== undefined) chain.natPriority = Number(priority);
    }
  }
  return chains;
}
