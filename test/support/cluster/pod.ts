import { images } from './settings.ts';

interface PodParts {
  annotations?: Record<string, string>;
  labels?: Record<string, string>;
  /** Merged into the container `app`. */
  app?: object;
  /** Added after `app`. */
  containers?: object[];
  /** Merged into the spec. */
  spec?: object;
}

/** A pod whose container `app` idles in the client image, as UID 1000. It stops within a second or two. */
export function clientPod(name: string, { annotations, labels, app, containers = [], spec }: PodParts = {}) {
  return {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: { name, annotations, labels },
    spec: {
      terminationGracePeriodSeconds: 1,
      containers: [{ name: 'app', image: images.client, ...app }, ...containers],
      ...spec,
    },
  };
}
