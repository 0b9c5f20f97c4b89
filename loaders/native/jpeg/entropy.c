#include "../kernels.h"
#include "lanes.h"
#include "stuffing.h"

#define MARGIN ROUND_UP(ROUND_BITS + 8, 8) /* from where a lane stops to a bit that it must not reach */
#define PADDING 32                         /* bytes that may be read past the data */
#define FULL (AREA - 4096)                 /* no round begins past this place in an area */
#define SEGMENT_BLOCKS 448                 /* aimed for; an area has room for a plainer stretch of the picture */
#define LEAST_SEGMENT_BITS (8 * 512)

/* From a segment's start. Most lanes are in step by the first. */
static const size_t CHECKPOINT_BITS[CHECKPOINTS] = {8 * 160, 8 * 480, 8 * 1600};

/* ---- The bits ---- */

static size_t intervals_of(const Header *h) { return DIVIDE_UP(h->mcu_rows * h->mcu_columns, h->interval); }

/* Whether the scan has just the markers that it should. With `data`, copy it there without the stuffed bytes, and note
 * where each restart interval ends. */
static int read_intervals(const Header *h, uint8_t *data, uint32_t *ends) {
    const uint8_t *from = h->scan;
    uint8_t *to = data;
    for (size_t interval = 0, count = intervals_of(h); interval < count; interval++, from += 2) {
        const size_t expected = interval + 1 < count ? FIRST_RESTART + interval % 8 : END_OF_IMAGE;
        if (!(from = next_marker(from, h->end, data ? &to : NULL)) || from[1] != expected) return 0;
        if (data) ends[interval] = (uint32_t)(8 * (to - data));
    }
    if (data) memset(to, 0, PADDING);
    return 1;
}

int cannot_fail(const Header *h) {
    Code code;
    if (h->is_progressive) return 0;
    for (int c = 0; c < h->components; c++)
        if (!read_code(&code, h->component[c].dc, 1) || !read_code(&code, h->component[c].ac, 0)) return 0;
    return read_intervals(h, NULL, NULL);
}

/* ---- The queue of segments ---- */

static size_t area_of(const Segment *s) { return s->place.at / AREA * AREA; }
static int is_full(const Segment *s) { return s->place.at % AREA >= FULL; }
static size_t before(size_t bit) { return bit > MARGIN ? (bit - MARGIN) / 8 * 8 : 0; }

static void clear(Entropy *e, size_t from, size_t to) {
    assert(from <= to && from / AREA == to / AREA && to < SEGMENTS * AREA);
    memset(e->coefficients + from, 0, (to - from) * sizeof(int16_t));
}

static void add_segment(Entropy *e) {
    const uint32_t *ends = e->ends.memory;
    const size_t start = e->next_start, end = ends[e->next_interval], area = trailing_zeros(~e->areas_in_use);
    assert(e->queued < SEGMENTS && area < SEGMENTS && e->next_interval < e->intervals && start <= end);
    const int is_first = start == (e->next_interval ? ends[e->next_interval - 1] : 0);
    const int is_last = end - start < e->segment_bits * 3 / 2;
    e->next_start = is_last ? end : start + e->segment_bits;
    e->next_interval += is_last;
    e->areas_in_use |= 1u << area;
    e->queue[e->queued++] = (Segment){
        .place = {start, area * AREA},
        .start = start,
        .stop = before(MIN(e->next_start + CHECKPOINT_BITS[0], end)),
        .end = end,
        .unread = area * AREA,
        .recorded = is_first ? CHECKPOINTS : 0, /* an interval's start is exact */
        .is_last = is_last,
    };
}

static void remove_first_segment(Entropy *e) {
    assert(e->queued > 0 && e->areas_in_use >> e->queue->place.at / AREA & 1);
    clear(e, e->queue->unread, e->queue->place.at);
    e->areas_in_use &= ~(1u << e->queue->place.at / AREA);
    memmove(e->queue, e->queue + 1, --e->queued * sizeof *e->queue);
}

/* ---- Running lanes ---- */

static size_t next_stop(const Segment *s) {
    return s->recorded < CHECKPOINTS ? MIN(s->start + CHECKPOINT_BITS[s->recorded], s->stop) : s->stop;
}

static int can_run(const Segment *s) { return s->place.bit < next_stop(s) && !is_full(s); }

/* Run the earliest segments that can run, until one of them stops. */
static void run_lanes(Entropy *e) {
    const uint8_t *data = e->data.memory;
    Segment *running[LANES];
    size_t rounds = SIZE_MAX;
    int count = 0;
    for (int i = 0; i < SEGMENTS && count < LANES; i++) {
        if (i == e->queued && e->next_interval == e->intervals) break;
        if (i == e->queued) add_segment(e);
        Segment *s = e->queue + i;
        while (s->recorded < CHECKPOINTS && !can_run(s)) s->checkpoints[s->recorded++] = s->place;
        if (!can_run(s)) continue;
        e->lanes[count] = (Lane){data + s->place.bit / 8, data + next_stop(s) / 8, s->place.bit % 8, s->place.at};
        rounds = MIN(rounds, (AREA - 1 - s->place.at % AREA) / (STEPS * MAX_ADVANCE));
        running[count++] = s;
    }
    if (count) e->kernels->run_lanes(e, count, rounds);
    for (int k = 0; k < count; k++) {
        const Place reached = {8 * (e->lanes[k].byte - data) + e->lanes[k].offset, e->lanes[k].at};
        assert(rounds > 0 && reached.at / AREA == running[k]->place.at / AREA); /* no lane writes into another's area */
        assert(running[k]->place.bit < reached.bit && reached.bit < running[k]->end);
        running[k]->place = reached;
    }
}

/* One step at a time, until either part of `goal` is reached or the area is full. */
static void step_to(Entropy *e, Segment *s, Place goal) {
    const uint8_t *data = e->data.memory;
    const size_t last_at = MIN(goal.at, area_of(s) + FULL);
    Place place = s->place;
    while (place.bit < goal.bit && place.at < last_at) {
        Lane lane = {.byte = data + place.bit / 8};
        uint64_t window = load_window(lane.byte, place.bit % 8);
        step(e, &lane, &window, &place.at);
        place.bit = 8 * (lane.byte - data) + trailing_zeros(window);
    }
    assert(place.at / AREA == s->place.at / AREA && place.bit <= s->end + MAX_STEP_BITS);
    s->place = place;
}

/* ---- The first segment, whose output is known to be right ---- */

/* Move its unfinished MCU to `to`, where the segment `next` goes on with it. */
static void move_rest(Entropy *e, Segment *next, size_t to) {
    const Segment *s = e->queue;
    assert(s->place.at - s->unread < e->huffman.period && to / AREA == next->place.at / AREA);
    memcpy(e->coefficients + to, e->coefficients + s->unread, (s->place.at - s->unread) * sizeof(int16_t));
    clear(e, s->unread, s->place.at);
    next->unread = to;
}

static void hand_over(Entropy *e) {
    Segment *s = e->queue, *next = s + 1;
    assert(e->queued > 1 && !s->is_last);
    const size_t rest = s->place.at - s->unread, area = area_of(next);
    if (next->missed < CHECKPOINTS) {
        const size_t meeting = next->checkpoints[next->missed].at;
        clear(e, area, meeting);
        move_rest(e, next, meeting - rest);
        e->segment_bits = e->usual_bits;
    } else { /* its work is lost; where lanes never fall into step, ever longer segments bound that loss */
        clear(e, area, next->place.at);
        move_rest(e, next, area);
        next->place = (Place){s->place.bit, area + rest};
        e->segment_bits = MIN(2 * e->segment_bits, (size_t)1 << 30);
    }
    next->recorded = CHECKPOINTS;
    remove_first_segment(e);
}

/* Decode until the first segment ends or is full. Returns 0 if the data runs out. */
static int advance(Entropy *e) {
    Segment *s = e->queue, *next = s + 1;
    const size_t period = e->huffman.period;
    while (!e->queued) run_lanes(e);
    if (s->has_ended) hand_over(e);
    if (is_full(s) && s->place.at - s->unread < period) {
        const size_t rest = s->place.at - s->unread, area = area_of(s);
        move_rest(e, s, area);
        s->place.at = area + rest;
    }
    while (!s->has_ended && !is_full(s)) {
        if (can_run(s) || (!s->is_last && (e->queued == 1 || next->recorded <= next->missed))) {
            run_lanes(e);
        } else if (s->is_last) {
            step_to(e, s, (Place){s->end + 1, s->unread + MIN(e->mcus_left_in_interval, AREA) * period});
            break;
        } else {
            const Place checkpoint = next->checkpoints[next->missed];
            step_to(e, s, (Place){checkpoint.bit, SIZE_MAX});
            if (s->place.bit < checkpoint.bit) break;
            const int met =
                s->place.bit == checkpoint.bit && s->place.at % AREA % period == checkpoint.at % AREA % period;
            s->has_ended = met || ++next->missed == CHECKPOINTS;
            if (!s->has_ended) s->stop = before(MIN(next->start + CHECKPOINT_BITS[next->missed], next->stop));
        }
    }
    return s->place.bit <= s->end;
}

/* After an interval's last MCU, only the padding of its last byte may be left. */
static int leave_interval(Entropy *e) {
    const Segment *s = e->queue;
    if (s->place.at != s->unread || s->end - s->place.bit >= 8) return 0;
    for (int was_last = 0; !was_last; remove_first_segment(e)) {
        if (!e->queued) add_segment(e);
        was_last = s->is_last;
    }
    return 1;
}

/* DC values are coded as differences. Returns 0 if one lacks its mark. */
ALWAYS_INLINE int sum_component(int16_t *first, size_t mcus, size_t period, int blocks, int16_t *latest) {
    unsigned all = 0;
    int dc = *latest;
    for (size_t mcu = 0; mcu < mcus; mcu++)
        for (int block = 0; block < blocks; block++) {
            int16_t *value = first + mcu * period + 64 * block;
            all |= (unsigned)(*value - DC_MARK + 2048);
            *value = (int16_t)(dc += *value - DC_MARK);
        }
    *latest = (int16_t)dc;
    return all < 4096;
}

static int sum_dc(Entropy *e, int16_t *first, size_t mcus) {
    const size_t period = e->huffman.period;
    int marked = 1;
    for (int c = 0; c < e->header->components; c++) {
        const int blocks = e->header->component[c].across * e->header->component[c].down;
        marked &= blocks == 1   ? sum_component(first, mcus, period, 1, e->dc + c)
                  : blocks == 2 ? sum_component(first, mcus, period, 2, e->dc + c)
                                : sum_component(first, mcus, period, 4, e->dc + c);
        first += 64 * blocks;
    }
    return marked;
}

static void clear_handed_out(Entropy *e) {
    clear(e, e->queue->unread, e->queue->unread + e->handed_out);
    e->queue->unread += e->handed_out;
    e->handed_out = 0;
}

const int16_t *next_mcus(Entropy *e, size_t *count) {
    const Segment *s = e->queue;
    const size_t period = e->huffman.period;
    if (e->handed_out) {
        clear_handed_out(e);
        if (!e->mcus_left_in_interval && !leave_interval(e)) return NULL;
    }
    if (!e->mcus_left_in_interval) {
        e->mcus_left_in_interval = MIN(e->header->interval, e->mcus_left);
        memset(e->dc, 0, sizeof e->dc);
        if (!advance(e)) return NULL;
    }
    while (s->place.at - s->unread < period)
        if (!advance(e)) return NULL;
    *count = MIN(MIN(*count, e->mcus_left_in_interval), (uint32_t)(s->place.at - s->unread) / (uint32_t)period);
    assert(0 < *count && *count <= e->mcus_left);
    e->mcus_left -= *count, e->mcus_left_in_interval -= *count;
    e->handed_out = *count * period;
    return sum_dc(e, e->coefficients + s->unread, *count) ? e->coefficients + s->unread : NULL;
}

int ends_here(Entropy *e) {
    clear_handed_out(e);
    return leave_interval(e);
}

Outcome start_entropy(Entropy *e, const Header *header, const Kernels *kernels) {
    assert(!e->queued && !e->areas_in_use);
    POISON(e->huffman.after_cells), POISON(e->huffman.after_table_for), POISON(e->huffman.after_codes);
    POISON(e->after_lanes), POISON(e->after_coefficients), POISON(e->after_queue);
    e->header = header, e->kernels = kernels;
    e->mcus_left = header->mcu_rows * header->mcu_columns;
    e->intervals = intervals_of(header);
    e->next_start = e->next_interval = e->mcus_left_in_interval = e->handed_out = 0;
    if (!build_huffman(&e->huffman, header)) return IRREGULAR;
    if (!reserve(&e->data, header->end - header->scan + PADDING) || !reserve(&e->ends, e->intervals * sizeof(uint32_t)))
        return NO_MEMORY;
    if (!read_intervals(header, e->data.memory, e->ends.memory)) return IRREGULAR;
    /* As many segments for each lane, so that the lanes finish together. */
    const size_t bits = ((const uint32_t *)e->ends.memory)[e->intervals - 1];
    const size_t segments = ROUND_UP(DIVIDE_UP(e->mcus_left * header->blocks, SEGMENT_BLOCKS), LANES);
    e->segment_bits = e->usual_bits = MAX(bits / segments / 8 * 8, LEAST_SEGMENT_BITS);
    return DONE;
}

void stop_entropy(Entropy *e) {
    while (e->queued) remove_first_segment(e);
}
