import { pino } from 'pino';

/** A logger, and the records written to it. */
export function recordingLog() {
  const records: { level: number; msg: string; error?: string; retryInMs?: number }[] = [];
  const log = pino({ level: 'debug' }, { write: (line) => void records.push(JSON.parse(line)) });
  return { log, records };
}
