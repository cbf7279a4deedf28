package feature

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/hotset-cache/hotset/internal/tier"
	"github.com/hotset-cache/hotset/internal/wire"
)

// most, whether to ask for fields' TTLs. It answers with the names and texts,
// then the shortest TTL of the key and the fields, then whether HPTTL works.
// For a hash of more than most fields it answers with their number alone.
var mapRead = wire.NewScript(`
local k, works = KEYS[1], -1
local n = redis.call('HLEN', k)
if n > tonumber(ARGV[1]) then return {n} end
local all, ms = redis.call('HGETALL', k), redis.call('PTTL', k)
for from = 1, ARGV[2] == '1' and #all or 0, 400 do
  local names = {}
  for i = from, math.min(from + 399, #all), 2 do names[#names + 1] = all[i] end
  local left = redis.pcall('HPTTL', k, 'FIELDS', #names, unpack(names))
  works = type(left) == 'table' and left[1] and 1 or 0
  if works == 0 then break end
  for _, t in ipairs(left) do if t >= 0 and (ms < 0 or t < ms) then ms = t end end
end
all[#all + 1] = ms
all[#all + 1] = works
return all`)

// askMap prefers HRANDFIELD, at a third of the script's cost to the server: a
// reply that is shorter than asked for is the whole hash, and none is longer.
// It cannot tell of fields' TTLs, and proxies and disk-backed servers may lack it.
func (h *hash[V]) askMap(cmds []redis.Cmder, key string) []redis.Cmder {
	ttls := h.fieldTTLs.possible()
	if h.wide.Load() || h.fieldTTLs.proxied || ttls && !h.fieldTTLs.packed() {
		return append(cmds, listCmd(mapRead, key, bigCollection, ttls))
	}
	var boxed any = key
	if cmds = askTexts(cmds, h.cluster, "hrandfield", boxed, shallow, "withvalues"); ttls {
		cmds = append(cmds, askEncoding(boxed))
	}
	return cmds
}

func (h *hash[V]) answerMap(cmds []redis.Cmder) tier.Reply[V] {
	if scripted, ok := cmds[0].(*redis.StringSliceCmd); ok {
		return h.answerScript(scripted)
	}
	pairs, pttl, err := takeList(cmds)
	if err != nil {
		return failed[V](err)
	}
	if len(pairs) >= 2*shallow {
		h.wide.Store(true)
		return tier.Reply[V]{State: tier.Again}
	}
	if len(pairs) > 0 && len(cmds) > 2 && !h.fieldTTLs.ruledOut(cmds[2].(*redis.StringCmd)) {
		return tier.Reply[V]{State: tier.Again}
	}
	return h.replyMap(pairs, pttl)
}

func (h *hash[V]) answerScript(cmd *redis.StringSliceCmd) tier.Reply[V] {
	all, err := cmd.Result()
	if err != nil {
		return failed[V](err)
	}
	if len(all) == 1 {
		r := failed[V](fmt.Errorf("%w: it has %s fields, over %d", errTooLargeToRead, all[0], bigCollection))
		r.Size, _ = strconv.Atoi(all[0])
		r.Big = true
		return r
	}
	pairs, works := all[:len(all)-2], all[len(all)-1]
	pttl, _ := strconv.ParseInt(all[len(pairs)], 10, 64)
	if works != "-1" {
		h.fieldTTLs.learn(works == "1")
	}
	return h.replyMap(pairs, pttl)
}

func (h *hash[V]) replyMap(pairs []string, pttl int64) tier.Reply[V] {
	var mark string
	for i := 0; i < len(pairs); i += 2 {
		if pairs[i] == markerField {
			mark = pairs[i+1]
			pairs = slices.Delete(pairs, i, i+2)
		}
	}
	if len(pairs) == 0 && mark != emptyMarker {
		return h.marked(tier.Reply[V]{State: tier.Missing}, mark, "", lifeOf(pttl))
	}
	r := h.decodeMap(pairs)
	if r.TTL = lifeOf(pttl); r.State == tier.Damaged {
		r.State = tier.Failed // every field is a map's own, so a load would have to erase them all
	}
	return r
}

func (h *hash[V]) decodeMap(pairs []string) tier.Reply[V] {
	size := 0
	for _, s := range pairs {
		size += len(s)
	}
	return h.reply(size, func() (v V, err error) {
		if plain, ok := any(&v).(*map[string]string); ok { // the usual map needs no reflection
			*plain = make(map[string]string, len(pairs)/2)
			for i := 0; i < len(pairs); i += 2 {
				(*plain)[pairs[i]] = pairs[i+1]
			}
			return v, nil
		}
		profile := reflect.ValueOf(&v).Elem()
		h.blank(profile, len(pairs)/2)
		for i := 0; i < len(pairs) && err == nil; i += 2 {
			err = h.put(profile, h.entry, pairs[i], pairs[i+1])
		}
		return v, err
	})
}
