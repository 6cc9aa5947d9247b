/* What `Bounds.cycles` in estimate.py gives, and its least along the tilings, in one pass. */
typedef long long wide;
enum { FEASIBLE, WORK, LAST, ENDS, SLOTS, TURNING, MOVING, TERMS };

/* A term's `strides` are those of its atoms and its memory configurations. Its tilings lie side by side. */
void least(const float* const* terms, const wide (*strides)[2], const wide* shape, int* best, float* cycles) {
  for (wide config = 0; config < shape[1]; ++config)
    for (wide atom = 0; atom < shape[0]; ++atom) {
      const float* at[TERMS];
      for (int i = 0; i < TERMS; ++i) at[i] = terms[i] + atom * strides[i][0] + config * strides[i][1];
      float fewest = __builtin_inff();
      int position = 0;
      for (int t = 0; t < shape[2]; ++t) {
        const float working = at[FEASIBLE][t] + at[ENDS][t];
        if (working >= fewest) continue;
        const float turning = at[WORK][t] / at[SLOTS][t] + at[TURNING][t], moving = at[LAST][t] + at[MOVING][t];
        const float slower = turning > moving ? turning : moving, slowest = working > slower ? working : slower;
        if (slowest < fewest) fewest = slowest, position = t;
      }
      best[atom * shape[1] + config] = position, cycles[atom * shape[1] + config] = fewest;
    }
}
