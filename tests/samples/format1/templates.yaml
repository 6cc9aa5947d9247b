format: 1

affine:
  index: "[$rows..., $n]"
  constraints:
    dtype: {enum: [int32]}
  params:
    floor: {type: integer, default: 0}
  inputs:
    x: {shape: "[$rows..., $k]", ipf: "[..., 0] :> [..., $k]"}
    w:
      shape: "[$k, $n]"
      ipf: {map: [0, 1], shape: [$k, 1], offset: [0, 0]}
    offsets: {shape: "[$n]", many: true, optional: true}
  outputs:
    y:
      body: cd:clamp(cd:add(cd:matmul($x, $w), $offsets...), low=$floor)

rules:
  relu-once:
    inputs:
      x: {shape: "[$shape...]", dtype: $dtype}
    match: cd:relu(cd:relu($x))
    result: cd:relu($x)
