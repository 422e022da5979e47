import * as v from 'valibot';
import WebSocket from 'ws';
import { type Api, ApiError, describeRefusal, readText } from './api.ts';

export interface Exec {
  readonly namespace: string;
  readonly pod: string;
  readonly container: string;
  readonly command: readonly string[];
  /** The command sees no end of file after it. */
  readonly input: string;
  readonly timeoutMs: number;
}

export interface ExecResult {
  readonly stdout: string;
  readonly stderr: string;
  /** Why the command failed, or did not start. */
  readonly failure: string | undefined;
}

/** Each message starts with the number of its stream. */
const PROTOCOL = 'v4.channel.k8s.io';
const STREAM = { stdin: 0, stdout: 1, stderr: 2, status: 3 } as const;
const MAX_BYTES = 16 << 20;

const Status = v.pipe(
  v.string(),
  v.parseJson(),
  v.object({ status: v.string(), message: v.optional(v.string()) }),
);

/** Runs a command in a container, as `kubectl exec` does. Rejects with an `ApiError` if the apiserver said no. */
export async function exec(api: Api, request: Exec): Promise<ExecResult> {
  const { namespace, pod, container, command, input, timeoutMs } = request;
  const url = new URL(`${api.server.replace(/^http/, 'ws')}/api/v1/namespaces/${namespace}/pods/${pod}/exec`);
  url.search = new URLSearchParams({ container, stdin: 'true', stdout: 'true', stderr: 'true' }).toString();
  for (const word of command) url.searchParams.append('command', word);
  const socket = new WebSocket(url, PROTOCOL, { ...(await api.credentials()), maxPayload: MAX_BYTES });

  const messages: Buffer[] = [];
  let size = 0;
  let timer: NodeJS.Timeout | undefined;
  await new Promise<void>((resolve, reject) => {
    timer = setTimeout(() => reject(new Error(`no answer within ${timeoutMs / 1000} s`)), timeoutMs);
    socket
      .on('open', () => socket.send(Buffer.concat([Buffer.from([STREAM.stdin]), Buffer.from(input)])))
      .on('message', (message) => {
        messages.push(message);
        size += message.length;
        if (size > MAX_BYTES) reject(new Error(`the answer is larger than ${MAX_BYTES} bytes`));
      })
      .on('unexpected-response', (_, response) => {
        const refuse = (text: string): void =>
          reject(new ApiError(response.statusCode ?? 0, describeRefusal(response, text)));
        readText(response, MAX_BYTES).then(refuse, reject);
      })
      .on('error', reject)
      .on('close', resolve);
  }).finally(() => {
    clearTimeout(timer);
    socket.terminate();
  });

  const textOf = (stream: number): string =>
    Buffer.concat(messages.filter((it) => it[0] === stream).map((it) => it.subarray(1))).toString();
  const status = v.safeParse(Status, textOf(STREAM.status));
  if (!status.success) throw new Error('the connection closed before the command had ended');
  return {
    stdout: textOf(STREAM.stdout),
    stderr: textOf(STREAM.stderr),
    failure: status.output.status === 'Success' ? undefined : (status.output.message ?? 'it failed'),
  };
}
