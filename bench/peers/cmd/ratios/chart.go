package main

import (
	"image/color"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
)

// draw saves a bar chart of each contender's geometric mean, relative to hotset's.
func (t *table) draw(file string) error {
	names := append([]string{ours}, t.peers...)
	mean := map[string]float64{}
	for _, name := range names {
		mean[name] = t.geomean(name)
	}
	slices.SortFunc(names, func(a, b string) int { return int(1e6 * (mean[b] - mean[a])) })

	p := plot.New()
	p.X.Label.Text = t.unit + " relative to hotset, geometric mean (shorter is better)"
	p.NominalY(names...)
	p.Add(plotter.NewGrid())
	for i, name := range names {
		bar, err := plotter.NewBarChart(plotter.Values{mean[name]}, vg.Points(14))
		if err != nil {
			return err
		}
		bar.Horizontal, bar.XMin, bar.LineStyle.Width, bar.Color = true, float64(i), 0, color.Gray{Y: 170}
		if name == ours {
			bar.Color = color.RGBA{R: 214, G: 69, B: 36, A: 255}
		}
		p.Add(bar)
	}
	p.Y.Min, p.Y.Max = -0.6, float64(len(names))-0.4
	return p.Save(16*vg.Centimeter, 8*vg.Centimeter, file)
}
