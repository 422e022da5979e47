import { request } from 'node:http';
import { text } from 'node:stream/consumers';

// oxlint-disable-next-line typescript/no-explicit-any -- tests look into objects of every kind
export type Json = any;

interface Resource {
  prefix: string;
  name: string;
  namespaced: boolean;
}

/** The admin's view of the API, through `kubectl proxy`: a poll costs no process. */
export class Api {
  readonly #socketPath: string;
  #resources = new Map<string, Resource>();

  constructor(socketPath: string) {
    this.#socketPath = socketPath;
  }

  /** An object sent with PATCH is a merge patch. A refusal throws an error that has a `status`. */
  request(method: string, path: string, body?: object): Promise<Json> {
    const headers = {
      'content-type': method === 'PATCH' ? 'application/merge-patch+json' : 'application/json',
    };
    return new Promise((resolve, reject) => {
      const options = {
        socketPath: this.#socketPath,
        method,
        path,
        headers,
        agent: false,
        signal: AbortSignal.timeout(60_000),
      };
      request(options, (response) => {
        const status = response.statusCode ?? 0;
        const parse = (answer: string) => {
          if (status >= 300)
            throw Object.assign(new Error(`${method} ${path}: ${status} ${answer}`), { status });
          return response.headers['content-type']?.includes('json') ? JSON.parse(answer) : answer;
        };
        text(response).then(parse).then(resolve, reject);
      })
        .on('error', reject)
        .end(body && JSON.stringify(body));
    });
  }

  /** The path of a kind's collection. The kind is singular or plural, in any case. */
  async collection(kind: string, namespace: string) {
    if (!this.#resources.has(kind.toLowerCase())) await this.#discover();
    const resource = this.#resources.get(kind.toLowerCase());
    if (!resource) throw new Error(`the cluster has no kind "${kind}"`);
    return `${resource.prefix}${resource.namespaced ? `/namespaces/${namespace}` : ''}/${resource.name}`;
  }

  async #discover() {
    const { groups } = await this.request('GET', '/apis');
    const found = new Map<string, Resource>();
    // The core group comes last, so that its Events win.
    for (const prefix of [
      ...groups.map((group: Json) => `/apis/${group.preferredVersion.groupVersion}`),
      '/api/v1',
    ]) {
      for (const { name, kind, namespaced } of (await this.request('GET', prefix)).resources) {
        if (name.includes('/')) continue;
        for (const key of [name, kind.toLowerCase()]) found.set(key, { prefix, name, namespaced });
      }
    }
    this.#resources = found;
  }
}
