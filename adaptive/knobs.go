package adaptive

var K = struct {
	G1, G2, G3, Round            uint32
	Odds                         [8]uint32
	Samples                      int
	Half, HalfMin, Prior, PriorN float64
	HistShift                    uint32
	A, B, C, D, E, F             float64
}{G1: 4, G2: 16, G3: 64, Round: 1, Odds: [8]uint32{0, 0, 0, 1, 3, 7, 15}, Samples: 16, Half: 8, HalfMin: 32000, Prior: 0.1, PriorN: 1}
