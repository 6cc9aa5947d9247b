/* The timing of a run of steps: what emit.py, hazards.py, sequence.py and timing.py give, with no
   instruction encoded. The records are those that replay.py fills. */
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

typedef long long wide;
enum { LOAD, STORE, ENGINES = 8, MEMORIES = 2 + 3 * (ENGINES - 2) };
enum { MK, MN, ROW, KN, IMAGE, SWAPPED, TABLE };
enum { WEIGHTS, BIASES, SCALES, TABLES };
enum { M, K, N };

typedef struct { wide size, outputs, taps, stride, dilation, padding; } Slide;
typedef struct { wide view, item, slot_bytes; } Read;
typedef struct { wide cycles, repeats, weight_bytes; } Shape;
typedef struct { wide tensor, resident, bank, address, size; } Place;

typedef struct {
  wide extent[3], size[3], rows_first, segment, batches, swap_rows, swap_groups, channels;
  Slide down, across;
  wide reads;
  Read read[3];
  wide weight_item, biased, scale_entries, per_channel, result_item, result_slot_bytes;
  wide results, result_cols[4];
  Shape shape[2][2][2]; /* by whether a block is the last along m, k and n */
  wide engine, pinned[TABLES], exported, weight_tensor, result_tensor[4];
  Place operand[3], result;
} Step;

typedef struct {
  wide word, load_latency, store_latency, queue_latency, issue, walk, boot, furthest;
  wide bias_bytes, scale_bytes, engines, words[ENGINES], chunk[ENGINES];
  wide bytes[MEMORIES], grain[MEMORIES]; /* the two banks, then each atom's tables */
} Machine;

typedef struct { wide end, busy[3], bus_bytes, first[3], last[3]; } StepTiming;
typedef struct { wide cycles, bus_bytes, program_bytes; } Timing;

/* For each engine, one more than the position of its latest instruction that matters. */
typedef struct { int of[ENGINES]; } Latest;
typedef struct { Latest waits; int engine, step; wide length; } Work;
typedef struct { Latest writers, users, displaced; int memory, last_part; wide address; } Buffer;
typedef struct { wide address; int work, earlier; } Part;
typedef struct { wide start; int owner; } Span;
typedef struct { wide row, rows, col, cols, width; } Box;
typedef struct { wide start[3], length[3]; } Block;
typedef struct { int work, fetch, slot, number, engine; wide length, start, retired; } Ordered;
typedef struct { wide first, count, times; } Sort;
typedef struct { Box key; int buffer; } Held;

#define LIST(T) struct { T* at; int count, room; }
#define ADD(list) (*((list).count == (list).room ? grow(r, (void**)&(list).at, &(list).room, sizeof *(list).at) : 0, &(list).at[(list).count++]))

typedef struct {
  const Machine* machine;
  LIST(Work) work;
  LIST(Buffer) buffers;
  LIST(Part) parts;
  LIST(Span) spans[MEMORIES];
  LIST(Ordered) fetched, ordered;
  LIST(int) by_engine[ENGINES], positions;
  LIST(Sort) sorts[3];
  wide ring[MEMORIES], turns[4];
  int port[MEMORIES][2], step, tensors, *external, *resident;
  Held held[TABLES + 3];
  jmp_buf no_memory;
} Run;

static int grow(Run* r, void** at, int* room, size_t size) {
  void* larger = *room < 1 << 29 ? realloc(*at, (2 * *room + 64) * size) : 0;
  if (!larger) longjmp(r->no_memory, 1);
  *at = larger, *room = 2 * *room + 64;
  return 0;
}

static wide least(wide a, wide b) { return a < b ? a : b; }
static wide most(wide a, wide b) { return a > b ? a : b; }
static wide ceil_div(wide a, wide b) { return (a + b - 1) / b; }
static void merge(Latest* into, const Latest* from) {
  for (int e = 0; e < ENGINES; ++e) into->of[e] = into->of[e] > from->of[e] ? into->of[e] : from->of[e];
}

/* Boxes */

static void reach(const Slide* s, wide output, wide outputs, wide* start, wide* count) {
  const wide origin = output * s->stride - s->padding;
  const wide span = (outputs - 1) * s->stride + (s->taps - 1) * s->dilation + 1;
  *start = least(most(origin, 0), s->size - 1);
  *count = most(least(origin + span, s->size) - *start, 1);
}

static Box box_of(const Step* s, wide view, const Block* b) {
  const wide m = b->start[M], rows = b->length[M], n = s->extent[N];
  Box box = {m, rows, b->start[N], b->length[N], n};
  if (view == MK) return (Box){m, rows, b->start[K], b->length[K], s->extent[K]};
  if (view == TABLE) return (Box){0, 1, 0, 256, 256};
  if (view == ROW) box.row = 0, box.rows = 1;
  if (view == KN) box.row = m / (s->extent[M] / s->batches) * s->extent[K] + b->start[K], box.rows = b->length[K];
  if (view == IMAGE) {
    const wide width = s->across.outputs, line = m / width;
    reach(&s->down, line % s->down.outputs, ceil_div(rows, width), &box.row, &box.rows);
    reach(&s->across, m % width, least(rows, width), &box.col, &box.cols);
    box.row += line / s->down.outputs * s->down.size;
    box.col *= s->channels, box.cols *= s->channels, box.width = s->across.size * s->channels;
  }
  if (view == SWAPPED) {
    const wide group = m / s->swap_rows;
    box.row = group / s->swap_groups * s->swap_rows + m % s->swap_rows, box.rows = least(rows, s->swap_rows);
    box.col += group % s->swap_groups * n, box.cols += (rows - 1) / s->swap_rows * n;
    box.width = s->swap_groups * n;
  }
  return box;
}

static Box result_box(const Step* s, int result, const Block* b) {
  wide first = 0;
  for (int i = 0; i < result; ++i) first += s->result_cols[i];
  const wide width = s->result_cols[result], col = most(b->start[N] - first, 0);
  const wide cols = least(b->start[N] + b->length[N] - first, width) - col;
  return (Box){b->start[M], b->length[M], cols > 0 ? col : 0, most(cols, 0), width};
}

static wide beats(wide word, Box box, wide item, wide pitch) {
  const wide mask = word - 1, offset = (box.row * box.width + box.col) * item, stride = box.width * item;
  if (box.rows == 1 || (box.cols == box.width && pitch == box.width))
    return ceil_div((offset & mask) + box.rows * box.cols * item, word);
  const wide period = word / least(stride & -stride, word);
  wide total = 0;
  for (wide row = 0; row < least(period, box.rows); ++row)
    total += ceil_div(((offset + row * stride) & mask) + box.cols * item, word) * ceil_div(box.rows - row, period);
  return total;
}

/* Hazards. Buffer 0 is nobody's. */

static int new_buffer(Run* r, int memory, wide address) {
  ADD(r->buffers) = (Buffer){.memory = memory, .address = address};
  return r->buffers.count - 1;
}

static void own(Run* r, int memory, int buffer, wide start, wide end) {
  ADD(r->spans[memory]) = (Span){0}, ADD(r->spans[memory]) = (Span){0};
  Span* at = r->spans[memory].at;
  const int count = r->spans[memory].count - 2;
  int first = count - 1;
  while (at[first].start > start) --first;
  int last = first;
  for (int i = first; i < count && at[i].start <= end; last = i++)
    if (at[i].start < end) merge(&r->buffers.at[buffer].displaced, &r->buffers.at[at[i].owner].users);
  const int kept = first + (at[first].start < start), after = at[last].owner;
  memmove(at + kept + 2, at + last + 1, (count - last - 1) * sizeof *at);
  at[kept] = (Span){start, buffer}, at[kept + 1] = (Span){end, after};
  r->spans[memory].count = kept + 2 + count - last - 1;
}

static int claim(Run* r, int memory, wide address, wide size) {
  const int buffer = new_buffer(r, memory, address);
  const wide whole = r->machine->bytes[memory];
  own(r, memory, buffer, address, least(address + size, whole));
  if (address + size > whole) own(r, memory, buffer, 0, address + size - whole);
  return buffer;
}

static int claim_next(Run* r, int memory, wide size) {
  const wide address = r->ring[memory], grain = r->machine->grain[memory];
  size = ceil_div(size, grain) * grain;
  r->ring[memory] = (address + size) % r->machine->bytes[memory];
  return claim(r, memory, address, size);
}

static void begin(Run* r, int engine, wide length) {
  ADD(r->work) = (Work){.engine = engine, .step = r->step, .length = length};
}

static void wait_for(Run* r, int work) {
  if (!work) return;
  int* latest = &r->work.at[r->work.count - 1].waits.of[r->work.at[work - 1].engine];
  *latest = most(*latest, work);
}

static void use(Run* r, Buffer* buffer, int writing) {
  buffer->users.of[r->work.at[r->work.count - 1].engine] = r->work.count;
  if (buffer->memory < 0) return;
  wait_for(r, r->port[buffer->memory][writing]);
  r->port[buffer->memory][writing] = r->work.count;
}

static void reads(Run* r, int buffer) {
  if (!buffer) return;
  merge(&r->work.at[r->work.count - 1].waits, &r->buffers.at[buffer].writers);
  use(r, &r->buffers.at[buffer], 0);
}

static void reads_before(Run* r, int buffer, wide end) {
  int part = r->buffers.at[buffer].last_part;
  while (part && r->parts.at[part - 1].address >= end) part = r->parts.at[part - 1].earlier;
  if (part) wait_for(r, r->parts.at[part - 1].work);
  use(r, &r->buffers.at[buffer], 0);
}

static void writes(Run* r, int number) {
  Buffer* buffer = &r->buffers.at[number];
  Work* work = &r->work.at[r->work.count - 1];
  merge(&work->waits, &buffer->users), merge(&work->waits, &buffer->displaced);
  buffer->displaced = (Latest){{0}};
  buffer->writers.of[work->engine] = r->work.count;
  use(r, buffer, 1);
}

/* Blocks */

static int external(Run* r, wide tensor) {
  if (tensor < 0) return 0;
  return r->external[tensor] ? r->external[tensor] : (r->external[tensor] = new_buffer(r, -1, 0));
}

static int resident(Run* r, const Place* at) {
  if (!r->resident[at->tensor]) r->resident[at->tensor] = claim(r, at->bank, at->address, at->size);
  return r->resident[at->tensor];
}

static int next_slot(Run* r, const Place* at, int turn, wide size) {
  return claim(r, at->bank, at->address + r->turns[turn]++ * size % at->size, size);
}

static int holds(Run* r, int role, Box key) {
  return r->held[role].buffer && !memcmp(&r->held[role].key, &key, sizeof key);
}

static void load(Run* r, int role, Box key, int buffer, wide tensor, wide count) {
  const int source = external(r, tensor);
  begin(r, LOAD, count), reads(r, source), writes(r, buffer);
  r->held[role] = (Held){key, buffer};
}

static int table(Run* r, const Step* s, int role, Box key, wide size) {
  if (s->pinned[role]) return 0;
  if (!holds(r, role, key)) {
    const wide word = r->machine->word, tensor = role == WEIGHTS ? s->weight_tensor : -1;
    const wide count = tensor < 0 ? ceil_div(size, word) : beats(word, key, s->weight_item, key.cols);
    load(r, role, key, claim_next(r, 2 + 3 * (s->engine - 2) + role, size), tensor, count);
  }
  return r->held[role].buffer;
}

static void store(Run* r, const Step* s, int buffer, const Block* b) {
  for (int i = 0; i < s->results; ++i) {
    const Box box = result_box(s, i, b);
    if (!box.cols) continue;
    const int to = external(r, s->result_tensor[i]);
    begin(r, STORE, beats(r->machine->word, box, s->result_item, b->length[N])), reads(r, buffer), writes(r, to);
  }
}

static void emit_block(Run* r, const Step* s, const Block* b) {
  int last[3], tables[TABLES] = {0}, operands[3], result = 0;
  for (int a = 0; a < 3; ++a) last[a] = b->start[a] + b->length[a] == s->extent[a];
  const Shape* shape = &s->shape[last[M]][last[K]][last[N]];
  const int finish = last[K], count = finish ? s->reads : 1;
  const Box channels = {b->start[N], b->length[N], shape->repeats, 0, 0};
  const wide entries = b->length[N] * shape->repeats;
  if (s->weight_item) tables[WEIGHTS] = table(r, s, WEIGHTS, box_of(s, KN, b), shape->weight_bytes);
  if (finish && s->biased) tables[BIASES] = table(r, s, BIASES, channels, entries * r->machine->bias_bytes);
  if (finish && s->scale_entries)
    tables[SCALES] = table(r, s, SCALES, s->per_channel ? channels : (Box){0},
                           (s->per_channel ? entries : s->scale_entries) * r->machine->scale_bytes);
  Box boxes[3];
  for (int i = 0; i < count; ++i) {
    const Read* read = &s->read[i];
    const Box box = boxes[i] = box_of(s, read->view, b);
    if (!s->operand[i].resident && !holds(r, TABLES + i, box))
      load(r, TABLES + i, box, next_slot(r, &s->operand[i], i, read->slot_bytes), s->operand[i].tensor,
           beats(r->machine->word, box, read->item, box.cols));
    operands[i] = s->operand[i].resident ? resident(r, &s->operand[i]) : r->held[TABLES + i].buffer;
  }
  if (finish) result = s->result.resident ? resident(r, &s->result) : next_slot(r, &s->result, 3, s->result_slot_bytes);

  begin(r, s->engine, shape->cycles);
  for (int role = 0; role < TABLES; ++role) reads(r, tables[role]);
  for (int i = 0; i < count; ++i) {
    const wide end = (boxes[i].row + boxes[i].rows) * boxes[i].width * s->read[i].item;
    if (s->operand[i].resident) reads_before(r, operands[i], s->operand[i].address + end);
    else reads(r, operands[i]);
  }
  if (!finish) return;
  writes(r, result);
  if (!s->result.resident) {
    store(r, s, result, b);
    return;
  }
  const wide address = s->result.address + (b->start[M] * s->extent[N] + b->start[N]) * s->result_item;
  ADD(r->parts) = (Part){address, r->work.count, r->buffers.at[result].last_part};
  r->buffers.at[result].last_part = r->parts.count;
  if (last[M] && last[N] && s->exported) store(r, s, result, &(Block){{0}, {s->extent[M], 0, s->extent[N]}});
}

static void place(const Step* s, Block* b, int axis, wide piece) {
  b->start[axis] = piece * s->size[axis];
  b->length[axis] = least(s->size[axis], s->extent[axis] - b->start[axis]);
}

static void emit_step(Run* r, const Step* s, int position, const Sort* along[3]) {
  const int outer = s->rows_first ? M : N, inner = M + N - outer;
  Block b;
  r->step = position;
  memset(r->held, 0, sizeof r->held), memset(r->turns, 0, sizeof r->turns);
  for (wide i = 0; i < along[outer]->count; ++i)
    for (wide j = 0; j < along[inner]->count; ++j)
      for (wide k = 0; k < along[K]->count; ++k) {
        place(s, &b, outer, along[outer]->first + i), place(s, &b, inner, along[inner]->first + j);
        place(s, &b, K, along[K]->first + k);
        emit_block(r, s, &b);
      }
}

/* Segments */

static void clear(Run* r) {
  r->work.count = r->buffers.count = r->parts.count = 0;
  new_buffer(r, -1, 0);
  for (int i = 0; i < 3 * r->machine->engines - 4; ++i) {
    r->spans[i].count = 0;
    ADD(r->spans[i]) = (Span){0, 0};
  }
  memset(r->ring, 0, sizeof r->ring), memset(r->port, 0, sizeof r->port);
  memset(r->external, 0, 2 * r->tensors * sizeof(int));
}

/* Puts the fetches among the work. A fetch's `work` is minus the one that it waits for, if any. */
static void order(Run* r, int halts) {
  const Machine* machine = r->machine;
  int loads = 0, fetch_of[ENGINES];
  r->fetched.count = r->ordered.count = r->positions.count = 0;
  for (int e = 0; e < ENGINES; ++e) r->by_engine[e].count = 0;
  for (int i = 0; i < r->work.count; ++i) {
    const int e = r->work.at[i].engine, count = r->by_engine[e].count, size = machine->chunk[e];
    if (e != LOAD && count % size == 0) {
      fetch_of[e] = r->fetched.count, ++loads;
      ADD(r->fetched) = (Ordered){.work = count > size ? -r->by_engine[e].at[count - size - 1] : 0};
    }
    ADD(r->by_engine[e]) = i + 1, loads += e == LOAD;
    ADD(r->fetched) = (Ordered){i + 1, e == LOAD ? 0 : fetch_of[e], .engine = e, .length = r->work.at[i].length};
  }
  if (!halts) ADD(r->fetched) = (Ordered){0}, ++loads;

  int current = 0, following = 0, room = 0;
  ADD(r->ordered) = (Ordered){.fetch = -1};
  for (int i = 0; i < r->fetched.count; ++i) {
    Ordered next = r->fetched.at[i];
    if (next.engine == LOAD && !room) {
      current = following, room = machine->chunk[LOAD];
      if (loads > room) following = r->ordered.count, ADD(r->ordered) = (Ordered){.fetch = current}, --room;
    }
    next.fetch = next.engine == LOAD ? (--loads, --room, current) : r->fetched.at[next.fetch].number;
    r->fetched.at[i].number = r->ordered.count;
    if (next.work > 0) ADD(r->positions) = r->ordered.count;
    ADD(r->ordered) = next;
  }
  for (int i = 1; i < r->ordered.count; ++i) {
    Ordered *next = &r->ordered.at[i], *fetch = &r->ordered.at[next->fetch];
    next->slot = fetch->length += machine->words[next->engine];
  }
}

/* Times the work, and adds it `times` over to the totals. */
static void time_segment(Run* r, int halts, wide times, Timing* total, StepTiming* steps) {
  const Machine* machine = r->machine;
  order(r, halts);
  Ordered* all = r->ordered.at;
  wide idle[ENGINES] = {0}, cycles = 0;
  int awaited[ENGINES][ENGINES] = {{0}};
  for (int e = 0; e < ENGINES; ++e) r->by_engine[e].count = 0;
  for (int i = 0; i < r->ordered.count; ++i) {
    Ordered* it = &all[i];
    const int e = it->engine, is_last = i == r->ordered.count - 1;
    Latest waits = it->work > 0 ? r->work.at[it->work - 1].waits : (Latest){{0}};
    if (it->work < 0) waits.of[r->work.at[-it->work - 1].engine] = -it->work;
    ADD(r->by_engine[e]) = i, it->number = r->by_engine[e].count;
    it->start = machine->boot;
    if (i) {
      const wide queued = all[it->fetch].start + machine->walk + it->slot - 1 + machine->load_latency;
      wide ready = most(queued + machine->queue_latency, idle[e] + machine->words[e]);
      for (int other = 0; other < machine->engines; ++other) {
        const int count = r->by_engine[other].count, work = waits.of[other];
        const int number = is_last ? count : work ? all[r->positions.at[work - 1]].number : 0;
        if (other == e || number <= awaited[e][other]) continue;
        awaited[e][other] = most(number, count + 1 - machine->furthest);
        ready = most(ready, all[r->by_engine[other].at[awaited[e][other] - 1]].retired);
      }
      it->start = ready + machine->issue;
    }
    if (is_last && !halts) {
      cycles = it->start - machine->boot;
      break;
    }
    idle[e] = it->start + it->length + (e <= STORE ? machine->walk - 1 : 0) + (e == STORE ? machine->store_latency : 0);
    it->retired = idle[e] + (e == LOAD ? machine->load_latency : 0), cycles = it->retired + 1;
  }

  for (int i = 0; i < r->ordered.count - !halts; ++i) {
    const Ordered* it = &all[i];
    const int kind = least(it->engine, 2);
    const wide bytes = kind <= STORE ? times * it->length * machine->word : 0;
    total->bus_bytes += bytes;
    if (it->work <= 0) {
      total->program_bytes += bytes;
      continue;
    }
    StepTiming* step = &steps[r->work.at[it->work - 1].step];
    const wide end = total->cycles + (times - 1) * cycles + it->retired + 1;
    if (!step->last[kind]) step->first[kind] = total->cycles + it->start;
    step->last[kind] = most(step->last[kind], end), step->end = most(step->end, end);
    step->busy[kind] += times * (it->retired - it->start - (kind == LOAD ? machine->load_latency : 0));
    step->bus_bytes += bytes;
  }
  total->cycles += times * cycles;
}

/* All that a block's timing takes from its place along one axis. */
typedef struct { wide length, of[8][4]; } Mark;

static void mark(const Step* s, wide word, int axis, wide piece, Mark* found) {
  Block b = {{0}, {1, 1, 1}}, before = b;
  place(s, &b, axis, piece), place(s, &before, axis, most(piece - 1, 0));
  *found = (Mark){b.length[axis]};
  const int reads = s->reads + (s->weight_item > 0);
  for (int i = 0; i < reads + s->results; ++i) {
    const wide view = i < s->reads ? s->read[i].view : KN;
    const wide item = i < s->reads ? s->read[i].item : i < reads ? s->weight_item : s->result_item;
    const Box box = i < reads ? box_of(s, view, &b) : result_box(s, i - reads, &b);
    const Box earlier = i < reads ? box_of(s, view, &before) : box;
    const wide form[] = {box.rows, box.cols, (box.row * box.width + box.col) * item & (word - 1),
                         !memcmp(&box, &earlier, sizeof box)};
    memcpy(found->of[i], form, sizeof form);
  }
}

static int alike(const Step* s, wide word, int axis, wide one, wide other, wide count) {
  Mark a, b;
  for (wide i = 0; i < count; ++i) {
    mark(s, word, axis, one + i, &a), mark(s, word, axis, other + i, &b);
    if (memcmp(&a, &b, sizeof a)) return 0;
  }
  return 1;
}

/* The runs of `span` blocks along an axis that differ. The last is always one of its own. */
static void sort_runs(Run* r, const Step* s, int axis, wide span) {
  const wide pieces = ceil_div(s->extent[axis], s->size[axis]);
  r->sorts[axis].count = 0;
  for (wide first = 0, guess = 0; first < pieces; first += span) {
    const int count = first + span < pieces ? r->sorts[axis].count : 0;
    int tried = 0;
    while (tried < count && !alike(s, r->machine->word, axis, first, r->sorts[axis].at[(guess + tried) % count].first, span))
      ++tried;
    if (tried < count) ++r->sorts[axis].at[guess = (guess + tried) % count].times;
    else ADD(r->sorts[axis]) = (Sort){first, least(span, pieces - first), 1};
  }
}

static void time_segments(Run* r, const Step* s, int halts, Timing* total, StepTiming* steps) {
  const int outer = s->rows_first ? M : N, inner = M + N - outer, inward[] = {K, inner, outer};
  wide room = s->segment, count = 1;
  for (int i = 0; i < 3; ++i) {
    const wide pieces = ceil_div(s->extent[inward[i]], s->size[inward[i]]);
    sort_runs(r, s, inward[i], least(pieces, room));
    room = most(room / pieces, 1), count *= r->sorts[inward[i]].count;
  }
  for (wide number = 0; number < count; ++number) {
    const Sort* along[3];
    wide rest = number, times = 1;
    for (int i = 0; i < 3; rest /= r->sorts[inward[i++]].count) {
      along[inward[i]] = &r->sorts[inward[i]].at[rest % r->sorts[inward[i]].count];
      times *= along[inward[i]]->times;
    }
    clear(r), emit_step(r, s, 0, along);
    time_segment(r, halts && number == count - 1, times, total, steps);
  }
}

static void time_whole(Run* r, const Step* steps, int count, int halts, Timing* total, StepTiming* timings) {
  clear(r);
  for (int i = 0; i < count; ++i) {
    Sort whole[3];
    for (int a = 0; a < 3; ++a) whole[a] = (Sort){0, ceil_div(steps[i].extent[a], steps[i].size[a]), 1};
    emit_step(r, &steps[i], i, (const Sort*[]){&whole[0], &whole[1], &whole[2]});
  }
  time_segment(r, halts, 1, total, timings);
}

/* One step in segments, or any number without. `found` comes cleared. It returns 1 if memory runs out. */
int replay(const Machine* machine, const Step* steps, int count, int tensors, int halts, Timing* found) {
  Run* const r = calloc(1, sizeof *r + 2 * tensors * sizeof(int));
  if (!r) return 1;
  r->machine = machine, r->tensors = tensors, r->external = (int*)(r + 1), r->resident = r->external + tensors;
  volatile int failed = 1;
  if (!setjmp(r->no_memory)) {
    if (steps->segment) time_segments(r, steps, halts, found, (StepTiming*)(found + 1));
    else time_whole(r, steps, count, halts, found, (StepTiming*)(found + 1));
    failed = 0;
  }
  free(r->work.at), free(r->buffers.at), free(r->parts.at), free(r->fetched.at), free(r->ordered.at), free(r->positions.at);
  for (int i = 0; i < MEMORIES; ++i) free(r->spans[i].at);
  for (int i = 0; i < ENGINES; ++i) free(r->by_engine[i].at);
  for (int i = 0; i < 3; ++i) free(r->sorts[i].at);
  free(r);
  return failed;
}
