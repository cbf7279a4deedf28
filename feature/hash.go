package feature

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hotset-cache/hotset/internal/frame"
	"github.com/hotset-cache/hotset/internal/tier"
	"github.com/hotset-cache/hotset/internal/wire"
)

// A hash keeps profiles in Redis hashes. It is the tier's Source and Leaser.
//
// A struct is read by HMGET, so fields that it does not know cost nothing,
// however many they are. A map is read by a script that first counts its fields.
type hash[V any] struct {
	*schema
	loads     bool
	cluster   bool
	flat      bool      // values need no Remake
	names     []any     // of a struct's fields; with a loader, the marker comes last
	scratch   sync.Pool // of *V: reflection needs an address, which would cost an allocation
	fieldTTLs fieldTTLs
}

var errTooLargeToRead = fmt.Errorf("%w to read whole (use GetFields)", ErrTooLarge)

func newHash[V any](s *schema, loads, flat bool) *hash[V] {
	h := &hash[V]{schema: s, loads: loads, flat: flat}
	h.scratch.New = func() any { return new(V) }
	for i := range s.fields {
		h.names = append(h.names, s.fields[i].arg)
	}
	h.fieldTTLs.names = slices.Clip(h.names)
	if loads {
		h.names = append(h.names, markerField)
	}
	return h
}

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

func (h *hash[V]) Ask(call *wire.Call, key string) {
	if h.isMap() {
		call.Cmds = append(call.Cmds, listCmd(mapRead, key, bigCollection, h.fieldTTLs.possible()))
		return
	}
	var boxed any = key
	call.Cmds = askTexts(slices.Grow(call.Cmds, 3), boxed, h.names, h.cluster)
	if h.fieldTTLs.possible() {
		call.Cmds = append(call.Cmds, h.fieldTTLs.ask(boxed))
	}
}

func (h *hash[V]) Answer(cmds []redis.Cmder, _ []wire.Value) tier.Reply[V] {
	if h.isMap() {
		return h.answerMap(cmds[0].(*redis.StringSliceCmd))
	}
	if err := firstError(cmds[:2]); err != nil {
		return failed[V](err)
	}
	all, pttl := takeTexts(cmds)
	r, fields, mark := h.decodeStruct(all)
	ttl := lifeOf(pttl)
	if r.State != tier.Found {
		return h.marked(r, mark, fields, ttl)
	}
	if r.TTL = ttl; len(cmds) > 2 {
		shortest, err := h.fieldTTLs.answer(cmds[2], fields)
		if err != nil {
			return failed[V](err)
		}
		r.TTL = sooner(ttl, shortest)
	}
	return r
}

// decodeStruct interprets the texts of a struct's fields and of the marker, if that follows them.
func (h *hash[V]) decodeStruct(all texts) (r tier.Reply[V], fields texts, mark string) {
	size, lacking, rest := 0, false, all
	for i := range h.fields {
		text, present, after := rest.cut()
		if len(after) == len(rest) {
			return failed[V](errNoTexts), "", ""
		}
		if rest = after; present {
			size += len(h.fields[i].name) + len(text)
		} else if h.loads && !h.fields[i].optional() {
			lacking = true
		}
	}
	fields = all[:len(all)-len(rest)]
	if mark, _, _ = rest.cut(); lacking || size == 0 && mark != emptyMarker {
		return tier.Reply[V]{State: tier.Missing}, fields, mark
	}
	return h.parseStruct(fields, size), fields, mark
}

func (h *hash[V]) parseStruct(fields texts, size int) tier.Reply[V] {
	return h.reply(size, func() (v V, err error) {
		scratch := h.scratch.Get().(*V)
		profile := reflect.ValueOf(scratch).Elem()
		for i, rest := 0, fields; i < len(h.fields) && err == nil; i++ {
			text, present, after := rest.cut()
			if rest = after; present {
				err = h.put(profile, &h.fields[i], h.fields[i].name, text)
			}
		}
		v, *scratch = *scratch, v
		h.scratch.Put(scratch)
		return v, err
	})
}

func (h *hash[V]) reply(size int, decode func() (V, error)) tier.Reply[V] {
	r := tier.Reply[V]{State: tier.Found, Size: size, Big: size > tier.BigValue}
	if size > frame.MaxValue {
		r.State, r.Err = tier.Failed, fmt.Errorf("%w: it has over %d MiB", errTooLargeToRead, frame.MaxValue>>20)
	} else if r.Value, r.Err = decode(); r.Err != nil {
		r.State = tier.Damaged
	} else if !h.flat {
		r.Remake = decode
	}
	return r
}

func (h *hash[V]) answerMap(cmd *redis.StringSliceCmd) tier.Reply[V] {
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

// Prepare decodes what it has encoded, so that the caller of a load gets what other instances will.
func (h *hash[V]) Prepare(v V) (tier.Reply[V], tier.Fill, error) {
	e, err := h.whole(reflect.ValueOf(&v).Elem())
	if err != nil {
		return tier.Reply[V]{}, nil, err
	}
	var r tier.Reply[V]
	if h.isMap() {
		pairs := make([]string, len(e.set))
		for i, s := range e.set {
			pairs[i] = s.(string)
		}
		r = h.decodeMap(pairs)
	} else {
		values := make([]any, len(h.fields))
		for i, rest := 0, e.set; len(rest) > 0; i++ { // e.set is in the order of the fields
			if rest[0] == h.fields[i].arg {
				values[i], rest = rest[1], rest[2:]
			}
		}
		r = h.parseStruct(textsOf(values), e.size)
	}
	return r, func(key, token string, ttl time.Duration) *redis.Cmd {
		return h.write(hashFill, key, &e, true, tier.Millis(ttl), token, h.known)
	}, r.Err
}

// decodeFields interprets the texts of the named fields, which lookup has accepted.
func (h *hash[V]) decodeFields(names []string, texts []any) (v V, err error) {
	profile := reflect.ValueOf(&v).Elem()
	h.blank(profile, len(names))
	for i, name := range names {
		if text, ok := texts[i].(string); ok {
			err = errors.Join(err, h.put(profile, cmp.Or(h.entry, h.byName[name]), name, text))
		}
	}
	return v, err
}
