export type { Json } from './api.ts';
export { Cluster, startCluster } from './cluster.ts';
export { condition, type Namespace } from './namespace.ts';
export type { ClusterNode } from './node.ts';
export { clientPod } from './pod.ts';
export { apiserver, type ClusterOptions, images } from './settings.ts';
export { useCluster } from './use-cluster.ts';
