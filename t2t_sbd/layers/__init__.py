"""The Transformer's layers, numerically those of tensor2tensor.

Shapes use one set of names: batch, length (of a padded sentence), hidden, heads, depth
(hidden / heads) and vocab. Between layers a batch is one float32 matrix [tokens, hidden], with
tokens = batch * length, so that every dense layer is a single 2-D product.

A mask is always an additive bias: 0 where a query may look, and -1e9 where it may not.
"""
