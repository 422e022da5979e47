import type { ClientHttp2Session } from 'node:http2';

const INTERVAL_MS = 20_000;

/**
 * client-go finds a dead apiserver by HTTP/2 pings, but behind this proxy it is the proxy that answers them. TCP
 * keep-alive is not enough: it rests while sent data is unacknowledged, and a load balancer answers it for the dead.
 */
export function closeWhenMute(session: ClientHttp2Session): void {
  let isWaiting = false;
  const timer = setInterval(() => {
    if (session.destroyed) return clearInterval(timer);
    if (isWaiting) return session.destroy(new Error('it stopped answering pings'));
    isWaiting = true;
    // After a GOAWAY Node cancels every ping, and the streams that remain are left to end by themselves.
    session.ping(() => {
      isWaiting = false;
    });
  }, INTERVAL_MS).unref();
}
