/** Encryption parameters, and what a client checks before it makes a key for those that someone else has chosen. */

import { bitLength, powerModulo } from "../base/numbers.js";
import type { Parameters } from "../format/schema.js";

type Limits = Readonly<Record<number, number>>;

/** The most bits of QP for 128-bit security at each ring degree: table 5.2 of IACR ePrint 2024/463. */
export const MAX_LOG_QP: Limits = { 2048: 53, 4096: 106, 8192: 214, 16384: 430, 32768: 868, 65536: 1747 };
export const FORMAT_1_MAX_LOG_QP: Limits = { 2048: 54, 4096: 109, 8192: 218, 16384: 438, 32768: 881, 65536: 1761 };
export const MAX_PRIME_BITS = 60;

const BOOTSTRAPPING_DEGREE = 65536;
const MAX_EPHEMERAL_LOG_QP = 121;
const BASES = [2n, 3n, 5n, 7n, 11n, 13n, 17n, 19n, 23n, 29n, 31n, 37n];

export const multiply = (factors: readonly bigint[]): bigint => factors.reduce((product, each) => product * each, 1n);

export const countSlots = ({ ring }: Parameters): number => (ring.full ? ring.degree : ring.degree / 2);

/** Returns the order of the ring's roots of unity. The conjugate-invariant ring lies in one of twice its degree. */
export const findRootOrder = ({ ring, plain_modulus }: Parameters): bigint =>
  BigInt(ring.degree) * (ring.full && !plain_modulus ? 4n : 2n);

/** Returns the bits of the largest modulus under any key. */
export function measureLogQP({ primes, special_primes, bootstrapping }: Parameters): number {
  const extensions = [special_primes, bootstrapping ? [...bootstrapping.upper, ...bootstrapping.specialPrimes] : []];
  return Math.max(...extensions.map((extension) => bitLength(multiply([...primes, ...extension]))));
}

/** Returns why keys for these parameters would be unsafe. The secret and the noise are Lattigo's own. */
export function findWeakness(parameters: Parameters, limits: Limits): string | undefined {
  const { ring, primes, bootstrapping: boot, plain_modulus: t } = parameters;
  const limit = limits[ring.degree];
  if (!limit) return `there is no ring of degree ${ring.degree}`;
  const moduli = [[...primes, ...parameters.special_primes]];
  if (boot) moduli.push([...primes, ...boot.upper, ...boot.specialPrimes]);
  if (!primes.length || moduli.some((each) => each.length > limit)) return "the modulus has no primes, or far too many";
  const suitsBootstrapping = !boot || (!t && boot.specialPrimes.length && boot.upper.length && boot.gain > 0);
  if ((parameters.scheme === "ckks") !== !t || !suitsBootstrapping) return "they do not suit their scheme";
  const order = findRootOrder(parameters);
  // BGV multiplies its noise by t. Modulo a prime that divides t, a key would have none.
  for (const all of moduli.map((each) => (t ? [...each, t] : each))) {
    if (new Set(all).size < all.length || !all.every((prime) => isPrime(prime) && prime % order === 1n)) {
      return "the moduli are not distinct primes that suit the ring";
    }
  }
  const bits = measureLogQP(parameters);
  const ephemeral = boot ? bitLength(primes[0]! * boot.specialPrimes[0]!) : 0;
  if (
    bits > limit ||
    ephemeral > MAX_EPHEMERAL_LOG_QP ||
    (boot && (ring.degree !== BOOTSTRAPPING_DEGREE || ring.full))
  ) {
    return `a modulus of ${bits} bits at ring degree ${ring.degree} gives less than 128-bit security`;
  }
  return undefined;
}

/** Returns whether it is a prime that Lattigo can take, by a Miller-Rabin test that is exact under 2^64. */
function isPrime(number: bigint): boolean {
  if (number <= BASES.at(-1)! || bitLength(number) > MAX_PRIME_BITS) return false;
  return BASES.every((base) => {
    for (let exponent = number - 1n; ; exponent /= 2n) {
      const power = powerModulo(base, exponent, number);
      if (power !== 1n) return power === number - 1n && exponent < number - 1n;
      if (exponent % 2n) return true;
    }
  });
}
