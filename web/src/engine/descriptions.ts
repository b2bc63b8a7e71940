/** Describes a program and its slots to the engine, and works out the sizes of what that sends. */

import { type Bytes, concatenate, packUint64 } from "../base/frames.js";
import { bitLength, narrow, powerModulo } from "../base/numbers.js";
import { sum } from "../base/tensors.js";
import type { Slots } from "../fhe/packing.js";
import { countSlots, findRootOrder } from "../fhe/parameters.js";
import type { CiphertextType, ClientSpec, Parameters } from "../format/schema.js";

const GENERATOR = 5n; // Lattigo's slots are in the order of its powers
const TABLE_HEADER_SIZE = 16;
const SEED_SIZE = 32;
// A bundle has no say in these, since security rests on them.
const BOOTSTRAPPING = { ephemeral_weight: 32, multiples: 13, sine_degree: 31, double_angles: 3, narrowing: 4096 };

export function describeSpec({ parameters, keys, inputs, outputs }: ClientSpec): object {
  const { ring, bootstrapping, ...shared } = parameters;
  const { specialPrimes, fewKeys, ...steps } = bootstrapping ?? {};
  return {
    parameters: {
      ...shared,
      ring_degree: ring.degree,
      slots: countSlots(parameters),
      bootstrapping: bootstrapping
        ? { ...steps, special_primes: specialPrimes, few_keys: fewKeys, ...BOOTSTRAPPING }
        : null,
    },
    keys: keys.map(({ shift, digitBits, level }) => ({
      shift,
      digit_bits: digitBits,
      level,
      galois_element: findGaloisElement(parameters, BigInt(shift)),
      unused_rows: countUnusedRows(parameters, shift),
    })),
    inputs,
    outputs,
  };
}

/** Returns the bytes of a ciphertext. A residue takes as many bits as its prime has. */
export function measureCiphertext(parameters: Parameters, { level, degree }: CiphertextType): number {
  return (degree + 1) * measurePolynomial(parameters, parameters.primes.slice(0, level + 1));
}

/** Returns the bytes of a secret key. A public key has twice as many. */
export function measureSecretKey(parameters: Parameters): number {
  return measurePolynomial(parameters, [...parameters.primes, ...parameters.special_primes]);
}

/** Returns the bytes of each evaluation key, other than bootstrapping's. Half of a key is sent as a seed. */
export function measureEvaluationKeys({ parameters, keys }: ClientSpec): number[] {
  return keys.map(({ shift, digitBits, level }) => {
    const [primes, special] = [parameters.primes.slice(0, level + 1), parameters.special_primes];
    const digits = digitBits
      ? sum(primes.map((prime) => Math.ceil(Math.round(Math.log2(Number(prime))) / digitBits)))
      : Math.ceil(primes.length / Math.max(special.length, 1));
    const rows = digits - countUnusedRows(parameters, shift);
    return SEED_SIZE + rows * measurePolynomial(parameters, [...primes, ...special]);
  });
}

/** Returns a table of one row: floats, or residues modulo `t`. */
export function encodeSlots(slots: Slots, t: bigint): Bytes {
  const words = t
    ? BigUint64Array.from(slots, (each) => ((BigInt(each) % t) + t) % t)
    : Float64Array.from(slots, Number);
  return concatenate([packUint64([1, slots.length]), new Uint8Array(words.buffer)]);
}

/** Reads a table of one row. Residues come back nearest to zero. */
export function decodeSlots(table: Bytes, t: bigint): Slots {
  const { buffer } = table.slice(TABLE_HEADER_SIZE);
  if (!t) return [...new Float64Array(buffer)];
  return Array.from(new BigUint64Array(buffer), (each) => narrow(((each + t / 2n) % t) - t / 2n));
}

/** A rotation may round the lowest digit away, and its key then has no row for that. */
function countUnusedRows({ rounds }: Parameters, shift: number): number {
  return Number(rounds && shift !== 0);
}

function measurePolynomial({ ring }: Parameters, primes: readonly bigint[]): number {
  return (ring.degree * sum(primes.map(bitLength))) / 8;
}

/** A shift of a whole row of slots or more also swaps the two rows. */
function findGaloisElement(parameters: Parameters, shift: bigint): bigint {
  const order = findRootOrder(parameters);
  const power = powerModulo(GENERATOR, shift % (order / 4n), order);
  return shift < order / 4n ? power : order - power;
}
