import { type Logger, pino } from 'pino';
import { InputError, quoted } from './rules/errors.ts';

export type { Logger };

const LEVELS = ['debug', 'info', 'warn', 'error', 'silent'];

/** JSON lines on standard output. */
export function createLogger(level: string): Logger {
  if (!LEVELS.includes(level)) {
    throw new InputError(`--log-level: ${quoted(level)} is not one of ${LEVELS.join(', ')}`);
  }
  return pino({
    level,
    base: null,
    timestamp: pino.stdTimeFunctions.isoTime,
    formatters: { level: (label) => ({ level: label }) },
  });
}
