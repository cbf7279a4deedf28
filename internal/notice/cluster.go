package notice

import (
	"slices"
	"strings"
)

// coversAll reads what the linked nodes replied to CLUSTER NODES. It reports
// whether they are all masters, and whether they include every node that any of
// them knows to own a slot or to be receiving one.
//
// A slot that moves between linked masters needs nothing more: the old one
// names each key as it leaves, and the new one names it from then on.
func coversAll(views []string) bool {
	linked, needed := map[string]bool{}, map[string]bool{}
	for _, view := range views {
		for line := range strings.Lines(view) {
			// id address flags master ping pong epoch link slot...
			fields := strings.Fields(line)
			if len(fields) < 8 {
				continue
			}
			id, flags := fields[0], strings.Split(fields[2], ",")
			if slices.Contains(flags, "myself") {
				if !slices.Contains(flags, "master") {
					return false
				}
				linked[id] = true
			}
			for _, slot := range fields[8:] {
				if _, target, leaving := strings.Cut(slot, "->-"); leaving { // [slot->-id]
					needed[strings.TrimSuffix(target, "]")] = true
				}
				needed[id] = true
			}
		}
	}
	for id := range needed {
		if !linked[id] {
			return false
		}
	}
	return len(needed) > 0
}
