/** What the server sends, and the shapes that the modules share. */

export type Point = [x: number, y: number];
export type Tool = "point" | "negative" | "box" | "absent" | "brush" | "eraser";
export type View = "classes" | "instances" | "cutout" | "photo";

export interface Mark {
  tool: Tool;
  at?: Point[];
  /** Without one, it is of the group's own class, or for a negative or the eraser of every class. */
  label?: string;
  radius?: number;
}

export interface Row {
  number: number;
  /** Of the mask in its thumbnail. Null until it has one. */
  version: number | null;
  confidence: number | null;
  classes: string[];
  isApproved: boolean;
  isMarked: boolean;
  hasChanged: boolean;
  problem: string;
  picture: number;
}

export interface Photo extends Row {
  name: string;
  group: number;
}

export interface Listing {
  out: string;
  groups: string[];
  photos: [name: string, group: number][];
  unmarked: string[];
}

export interface Status {
  revision: number;
  due: number;
  canUndo: boolean;
  canRedo: boolean;
  export: { isRunning: boolean; hasFailed: boolean; lines: string[]; done: number; total: number };
}

export interface Changes extends Status {
  classes: Record<number, string[]>;
  photos: Row[];
}

export interface Look {
  version: number;
  isSettled: boolean;
  isApproved: boolean;
  width: number;
  height: number;
  marks: Mark[];
  preview: string;
}
