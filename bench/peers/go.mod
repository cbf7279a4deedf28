module github.com/hotset-cache/hotset/bench/peers

go 1.26

require github.com/hotset-cache/hotset v0.0.0

replace github.com/hotset-cache/hotset => ../..
