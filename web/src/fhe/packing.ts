/** The client's side of a layout: copy, permute and zero-pad before encrypting, and select after decrypting. */

import type { Scalar } from "../base/numbers.js";
import { countElements, range, type Shape, type Tensor } from "../base/tensors.js";
import type { Lookup } from "./codes.js";
import type { Layout } from "./layouts.js";

export type Slots = readonly Scalar[];

export class Packing {
  constructor(
    readonly shape: Shape,
    private readonly layout: Layout,
    private readonly slots: number,
  ) {}

  get ciphertexts(): number {
    return this.layout.starts.length;
  }

  /** Returns the slots of the `number`-th ciphertext in use. */
  pack(lookup: Lookup, number: number): Slots {
    const period = this.listElements(number).map((element) => (element < 0 ? 0 : lookup(element)));
    return range(this.slots).map((slot) => period[slot % period.length]!);
  }

  /** Returns the tensor, from the last copy of each element. */
  unpack(vectors: readonly Slots[]): Tensor {
    const data = new Array<Scalar>(countElements(this.shape));
    vectors.forEach((vector, number) => {
      this.listElements(number).forEach((element, slot) => {
        if (element >= 0) data[element] = vector[slot]!;
      });
    });
    return { shape: this.shape, data };
  }

  /** Returns the element in each slot of one period, or -1. */
  listElements(number: number): number[] {
    return range(this.layout.width, this.layout.starts[number]).map((position) => this.layout.findElement(position));
  }
}
