/** The client's HTTP: the address, the token and timeouts. Any failure becomes a refusal. */

import * as v from "valibot";
import { escapeUnprintable } from "../base/formatting.js";
import { type Bytes, countBytes, decodeText } from "../base/frames.js";
import type { OnShare } from "../client.js";
import { BackendError, InputError, TokenError } from "../errors.js";
import type { HttpAnswer, Platform } from "../platform.js";

const SHORT = 2 ** 16; // bytes of any answer but a bundle or a result
const LONGEST_TIMER = 2 ** 31 - 1; // in milliseconds
const UNAUTHORIZED = 401;
const GATEWAY_FAULTS = [502, 503, 504];

const refusal = v.object({ cause: v.string(), way_out: v.string() });

/** No answer came from the server, so it may have acted on the request or not. */
export class UnansweredError extends BackendError {}

/** The connection failed or broke. Sending the request again may succeed. */
export class UnreachableError extends UnansweredError {}

export interface Message {
  /** The seconds for which the server may be silent. */
  readonly timeout: number;
  readonly body?: readonly Bytes[];
  /** What the body counts as, in the bytes that are sent. */
  readonly holds?: "keys" | "data";
  readonly headers?: Readonly<Record<string, string>>;
  /** About the most bytes of the answer. */
  readonly most?: number;
  readonly onShare?: OnShare;
}

export class Connection {
  /** The address without any login, which a message must not show. */
  readonly name: string;
  readonly bytesSent = { keys: 0, data: 0 };
  private readonly base: URL;
  private readonly headers: Record<string, string>;

  constructor(
    private readonly platform: Platform,
    url: string | URL,
    token: string | undefined,
  ) {
    const base = URL.canParse(url, platform.baseUrl) ? new URL(url, platform.baseUrl) : undefined;
    if (!base || !["http:", "https:"].includes(base.protocol)) {
      throw new InputError("this is not a URL of HTTP", "Give one such as http://127.0.0.1:8000.");
    }
    if (token && !/^[!-~]([ -~]*[!-~])?$/.test(token)) {
      throw new TokenError("a token must be printable ASCII, with no space at its ends", "Give another.");
    }
    base.pathname = base.pathname.replace(/\/*$/, "/");
    [this.base, this.name] = [base, base.origin + base.pathname];
    // A login for a proxy in front of the server takes `authorization`, and a browser adds that by itself.
    this.headers = token ? { "slotwise-token": token } : {};
  }

  async send(method: string, route: string, message: Message): Promise<HttpAnswer> {
    const { timeout, body = [], holds = "data", most = 0 } = message;
    const [aborter, size] = [new AbortController(), countBytes(body)];
    const wayOut = "Check the server. If it is only slow, give `connect` a longer timeout.";
    const silence = new UnansweredError(`${this.name} has not answered for ${timeout} seconds`, wayOut);
    const startTimer = () => setTimeout(() => aborter.abort(silence), Math.min(1000 * timeout, LONGEST_TIMER));
    let [timer, sent] = [startTimer(), 0];
    const restartTimer = () => {
      clearTimeout(timer);
      timer = startTimer();
    };
    try {
      message.onShare?.(0);
      return await this.platform.send({
        method,
        url: new URL(`v1/${route}`, this.base),
        headers: { ...this.headers, ...message.headers },
        body,
        signal: aborter.signal,
        onSent: (bytes) => {
          restartTimer();
          this.bytesSent[holds] += bytes - sent;
          sent = bytes;
          message.onShare?.(bytes / size);
        },
        onReceived: (bytes) => {
          restartTimer();
          if (bytes <= most + SHORT) return;
          aborter.abort(new UnansweredError("the server sends more than this program can give", "Do not trust it."));
        },
      });
    } catch (error) {
      if (aborter.signal.aborted) throw aborter.signal.reason;
      throw new UnreachableError(
        `cannot reach ${this.name}: ${(error as Error).message}`,
        "Check the address, http or https, and that `slotwise serve` is running there. " +
          "A page of another origin needs its --allow-origin.",
      );
    } finally {
      clearTimeout(timer);
    }
  }

  requireSuccess(answer: HttpAnswer): HttpAnswer {
    if (answer.status < 300) return answer;
    const { cause, way_out } = this.decode(answer, refusal);
    const [finding, wayOut] = [cause, way_out].map((text) => escapeUnprintable(text.slice(0, 1000))) as [
      string,
      string,
    ];
    if (answer.status === UNAUTHORIZED)
      throw new TokenError(finding, "Give the token that the server's operator gave you.");
    throw new (answer.status < 500 ? InputError : BackendError)(finding, wayOut);
  }

  readJson<T>(answer: HttpAnswer, schema: v.GenericSchema<T>): T {
    return this.decode(this.requireSuccess(answer), schema);
  }

  private decode<T>({ status, body }: HttpAnswer, schema: v.GenericSchema<T>): T {
    const read = v.safeParse(v.pipe(v.string(), v.parseJson(), schema), decodeText(body));
    if (read.success) return read.output;
    throw new (GATEWAY_FAULTS.includes(status) ? UnreachableError : UnansweredError)(
      `${this.name} does not answer as slotwise does (status ${status})`,
      "Give the address that `slotwise serve` prints, or that of a proxy for it.",
    );
  }
}
