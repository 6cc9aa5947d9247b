# Tapestry's own kernels.

op:add:
  index: "[$shape...]"
  inputs:
    tensors: {shape: "[$shape...]", many: true, broadcast: true}
  outputs:
    result:
      body: cd:add($tensors...)

op:relu:
  index: "[$shape...]"
  inputs:
    tensor: {shape: "[$shape...]"}
  outputs:
    result:
      body: cd:relu($tensor)

op:linear:
  index: "[$batch..., $out]"
  constraints: &wide
    dtype: {enum: [int32, float32]}
  inputs:
    x: {shape: "[$batch..., $in]"}
    A: {shape: "[$in, $out]"}
    b: {shape: "[$out]", optional: true}
  outputs:
    result:
      body: cd:add(cd:matmul($x, $A), $b...)
  sums: {over: "[$in]", once: [b]}

matmul:
  index: "[$rows..., $n]"
  constraints: *wide
  inputs:
    x: {shape: "[$rows..., $k]"}
    y: {shape: "[$k, $n]"}
  outputs:
    z:
      body: cd:matmul($x, $y)
  sums: {over: "[$k]"}

row_sum:
  index: "[$before..., $after...]"
  constraints: *wide
  params:
    axis: {type: integer, default: -1}
  ranks:
    before: axis($axis, $tensor)
  inputs:
    tensor: {shape: "[$before..., $n, $after...]"}
  outputs:
    result:
      body: >
        cd:reshape(
          cd:pool(
            cd:reshape($tensor, shape=[1, product($before), $n, product($after)]),
            mode=sum, size=[1, $n]),
          shape=$index)
  sums: {over: "[$n]"}
