// Package chart draws a simulation's miss ratios. It stands apart from package
// sim so that only programs that draw link a plotting library.
package chart

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"image/color"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"
	"gonum.org/v1/plot/vg/vgsvg"

	"github.com/hotset-cache/hotset/bench/sim"
)

// Format is an image format.
type Format string

// The formats.
const (
	SVG Format = "svg"
	PNG Format = "png"
)

const (
	width, height vg.Length = 640, 380
	margin        vg.Length = 12
	pixelsPerInch           = 144
	titleLines              = 3
)

// palette is Okabe and Ito's, which colour-blind readers can tell apart.
var palette = []color.RGBA{
	{213, 94, 0, 255}, {0, 114, 178, 255}, {0, 158, 115, 255}, {86, 180, 233, 255},
	{204, 121, 167, 255}, {230, 159, 0, 255}, {60, 60, 60, 255},
}

// Write draws each policy's miss ratio against the cache's size. The engine's
// policies are solid lines and the references dashed.
func Write(w io.Writer, format Format, title string, report *sim.Report) error {
	var canvas vg.CanvasWriterTo
	switch format {
	case SVG:
		canvas = vgsvg.New(width, height)
	case PNG:
		canvas = vgimg.PngCanvas{Canvas: vgimg.NewWith(vgimg.UseWH(width, height), vgimg.UseDPI(pixelsPerInch))}
	default:
		return fmt.Errorf("a chart is svg or png, not %q", format)
	}
	if len(report.Results) == 0 {
		return errors.New("there are no results to draw")
	}
	unit := report.Results[0].Unit
	if slices.ContainsFunc(report.Results, func(r sim.Result) bool { return r.Size < 1 || !(r.HitRatio >= 0 && r.HitRatio <= 1) }) {
		return errors.New("a result needs a size above 0 and a hit ratio from 0 to 1")
	}
	if slices.ContainsFunc(report.Results, func(r sim.Result) bool { return r.Unit != unit }) {
		return errors.New("one chart cannot show sizes both in entries and in bytes")
	}
	p, legend := newPlot(unit), plot.NewLegend()
	legend.Top, legend.Left, legend.Padding, legend.ThumbnailWidth = true, true, 6, 28
	legend.TextStyle.Font = p.X.Label.TextStyle.Font
	var lines []plot.Plotter
	for i, c := range curves(report) {
		line, points := c.plotters(i)
		lines = append(lines, points, line)
		legend.Add(printable(c.policy), line, points)
	}
	slices.Reverse(lines) // the first policy on top
	p.Add(lines...)
	p.X.Min, p.X.Max = p.X.Min/1.1, p.X.Max*1.1
	p.Y.Min = 5 * math.Floor(min(p.Y.Min, 99)/5)
	p.Y.Max = max(math.Ceil(p.Y.Max), p.Y.Min+1)

	// An opaque background keeps the chart readable on a dark page.
	page := draw.New(canvas)
	page.SetColor(color.White)
	page.Fill(page.Path())
	page = draw.Crop(page, margin, -margin, margin, -margin)
	beside := min(legend.Rectangle(page).Size().X, width/2)
	p.Title.Text = wrap(printable(title), p.Title.TextStyle, page.Size().X-beside-margin)
	p.Draw(draw.Crop(page, 0, -beside-margin, 0, 0))
	legend.Draw(draw.Crop(page, page.Size().X-beside, 0, 0, -3*margin))
	var image bytes.Buffer
	if _, err := canvas.WriteTo(&image); err != nil {
		return err
	}
	// Few viewers have the library's font, and Arial has the same widths.
	const font = `style="font-family:Liberation Sans`
	file := image.Bytes()
	if format == SVG {
		file = bytes.ReplaceAll(file, []byte(font), []byte(font+",Arial,sans-serif"))
	}
	_, err := w.Write(file)
	return err
}

func newPlot(unit sim.Unit) *plot.Plot {
	p := plot.New()
	p.Title.Padding = margin
	p.Title.TextStyle.Font.Variant = "Sans"
	p.X.Label.Text, p.Y.Label.Text = "cache size ("+string(unit)+")", "miss ratio (lower is better)"
	p.X.Scale, p.X.Tick.Marker, p.Y.Tick.Marker = plot.LogScale{}, sizeTicks(unit), plot.TickerFunc(percentTicks)
	for _, axis := range []*plot.Axis{&p.X, &p.Y} {
		axis.Label.TextStyle.Font.Variant, axis.Tick.Label.Font.Variant = "Sans", "Sans"
		axis.Label.Padding, axis.Padding = 6, 0
	}
	grid := plotter.NewGrid()
	grid.Horizontal.Color, grid.Vertical.Color = color.Gray{Y: 225}, color.Gray{Y: 225}
	p.Add(grid)
	return p
}

// printable drops the control characters that XML cannot hold.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' {
			return -1
		}
		return r
	}, text)
}

// wrap breaks a title into lines that fit the room, between words where it can.
func wrap(title string, style draw.TextStyle, room vg.Length) string {
	var done []string
	line := ""
	for _, r := range title {
		if r != '\n' && style.Width(line+string(r)) <= room {
			line += string(r)
			continue
		}
		if len(done) == titleLines-1 {
			line += "…"
			break
		}
		end := strings.LastIndexAny(line+string(r), " \n")
		if end <= 0 {
			end = len(line)
		}
		done, line = append(done, line[:end]), strings.TrimLeft(line[end:]+string(r), " \n")
	}
	return strings.Join(append(done, line), "\n")
}

type curve struct {
	policy string
	points plotter.XYs
}

func curves(report *sim.Report) []curve {
	var all []curve
	for _, r := range report.Results {
		i := slices.IndexFunc(all, func(c curve) bool { return c.policy == r.Policy })
		if i < 0 {
			i, all = len(all), append(all, curve{policy: r.Policy})
		}
		all[i].points = append(all[i].points, plotter.XY{X: float64(r.Size), Y: 100 * (1 - r.HitRatio)})
	}
	for _, c := range all {
		slices.SortFunc(c.points, func(a, b plotter.XY) int { return cmp.Compare(a.X, b.X) })
	}
	return all
}

// plotters returns the i-th curve's line and marks.
func (c curve) plotters(i int) (*plotter.Line, *plotter.Scatter) {
	shapes := []draw.GlyphDrawer{draw.CircleGlyph{}, draw.BoxGlyph{}, draw.PyramidGlyph{}, draw.RingGlyph{}, draw.CrossGlyph{}}
	ink := palette[i%len(palette)]
	style := draw.LineStyle{Color: ink, Width: 1.8}
	if sim.IsReference(c.policy) {
		style.Width, style.Dashes = 1.2, []vg.Length{4, 3}
	}
	return &plotter.Line{XYs: c.points, LineStyle: style},
		&plotter.Scatter{XYs: c.points, GlyphStyle: draw.GlyphStyle{Color: ink, Radius: 2.5, Shape: shapes[i%len(shapes)]}}
}

// sizeTicks marks 1, 2 and 5 times each power of ten, or fewer on a long axis.
func sizeTicks(unit sim.Unit) plot.TickerFunc {
	return func(low, high float64) []plot.Tick {
		var ticks []plot.Tick
		mark := func(size float64) {
			if low <= size && size <= high {
				ticks = append(ticks, plot.Tick{Value: size, Label: unit.Format(int64(math.Round(size)))})
			}
		}
		for power := 1.0; power <= high; power *= 10 {
			if mark(power); high/low < 2000 {
				mark(2 * power)
				mark(5 * power)
			}
		}
		if len(ticks) < 2 {
			ticks = nil
			mark(math.Round(low * 1.1))
			mark(math.Round(high / 1.1))
		}
		return slices.Compact(ticks)
	}
}

func percentTicks(low, high float64) []plot.Tick {
	steps := []float64{0.25, 0.5, 1, 2, 5, 10}
	step := steps[slices.IndexFunc(steps, func(step float64) bool { return high-low <= 10*step })]
	var ticks []plot.Tick
	for value := step * math.Ceil(low/step); value <= high; value += step {
		ticks = append(ticks, plot.Tick{Value: value, Label: strconv.FormatFloat(value, 'f', -1, 64) + "%"})
	}
	return ticks
}
